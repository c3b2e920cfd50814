//! Links the shared library, from the folder that pkg-config names or `TENSORKEG_LIB_DIR` does.

use std::process::Command;

fn main() {
    println!("cargo:rerun-if-env-changed=TENSORKEG_LIB_DIR");
    println!("cargo:rerun-if-env-changed=PKG_CONFIG_PATH");
    let folder = std::env::var("TENSORKEG_LIB_DIR").unwrap_or_else(|_| {
        let found = Command::new("pkg-config").args(["--variable=libdir", "tensorkeg"]).output();
        let found = found.ok().filter(|output| output.status.success());
        let found = found.expect("pkg-config does not find tensorkeg: install it, or set TENSORKEG_LIB_DIR");
        // It puts a backslash before each space.
        String::from_utf8_lossy(&found.stdout).trim().replace("\\ ", " ")
    });
    println!("cargo:rustc-link-search=native={folder}");
    println!("cargo:rustc-link-lib=dylib=tensorkeg");
}

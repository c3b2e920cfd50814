//! Reads a TFRS file, a ToRSh tensor and a .keg file, and writes the first two again with their values doubled.
//!
//!     cargo run --example exchange -- IN.tfrs IN.torsh IN.keg OUT_FOLDER

use std::error::Error;
use std::path::PathBuf;

use tensorkeg::{Archive, Key, Kind, Options, Value};

/// Each tensor of f32 doubled, and all else as it is.
fn doubled(value: &Value<'static>) -> tensorkeg::Result<Value<'static>> {
    match value.kind() {
        Kind::Tensor if value.dtype()? == "f32" => {
            let numbers: Vec<f32> = value.values::<f32>()?.iter().map(|number| number * 2.0).collect();
            Value::tensor(&numbers, value.shape()?)?.with_tensor_metadata(&value.tensor_metadata()?)
        }
        Kind::Map => {
            let mut map = Value::map();
            for (key, child) in value.children()? {
                map.set(key, &doubled(&child)?)?;
            }
            Ok(map)
        }
        _ => Ok(value.clone()),
    }
}

fn list(value: &Value, name: &str) -> tensorkeg::Result<()> {
    match value.kind() {
        Kind::Tensor => {
            let widened = value.read(&Options::new())?;
            let sum: f64 = widened.values::<f64>().map_or(f64::NAN, |numbers| numbers.iter().sum());
            println!("{name} {:?} sums to {sum}", value.shape()?);
        }
        Kind::Record => list(&value.as_record()?.1, name)?,
        Kind::Map | Kind::List | Kind::Tuple => {
            for (key, child) in value.children()? {
                match key {
                    Key::Name(text) => list(&child, &format!("{name}/{}", text.escape_debug()))?,
                    Key::Index(number) => list(&child, &format!("{name}/{number}"))?,
                }
            }
        }
        other => println!("{name} is {other:?}"),
    }
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<PathBuf> = std::env::args_os().skip(1).map(PathBuf::from).collect();
    let [tfrs, torsh, keg, out] = &arguments[..] else {
        return Err("usage: exchange IN.tfrs IN.torsh IN.keg OUT_FOLDER".into());
    };

    let records = tensorkeg::load(tfrs, &Options::new())?;
    tensorkeg::save(out.join("doubled.tfrs"), &doubled(&records)?, &Options::new())?;

    // ToRSh's tensors travel as bytes.
    let as_torsh = Options::new().with("format", "torsh")?;
    let tensor = tensorkeg::load_bytes(&std::fs::read(torsh)?, &as_torsh)?;
    let reply = tensorkeg::save_bytes(&doubled(&tensor)?, &as_torsh)?;
    std::fs::write(out.join("doubled.torsh"), reply.as_bytes()?)?;

    // One tensor at a time is decompressed, checked and cast.
    let archive = Archive::open(keg, &Options::new().with("dtype", "f64")?)?;
    list(&archive.at(&[])?, "")?;
    Ok(())
}

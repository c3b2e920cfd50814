//! Save, load and send tensors and the state around them. Every byte is checked, and every save is crash-safe.
//!
//! ```
//! use tensorkeg::{Options, Value};
//! # let folder = std::env::temp_dir().join(format!("tensorkeg-doc-{}", std::process::id()));
//! # std::fs::create_dir_all(&folder).unwrap();
//! # let path = folder.join("run.keg");
//!
//! let weights = [0.5_f32, 1.5, 2.5, 3.5];
//! let mut state = Value::map();
//! state.set("weight", &Value::borrow_tensor(&weights, &[2, 2])?)?;
//! tensorkeg::save(&path, &state, &Options::new())?;
//!
//! let loaded = tensorkeg::load(&path, &Options::new())?;
//! assert_eq!(loaded.get("weight")?.values::<f32>()?, weights);
//! # std::fs::remove_dir_all(&folder).unwrap();
//! # Ok::<(), tensorkeg::Error>(())
//! ```
//!
//! A lifetime `'a` is that of the memory which borrowed tensors point at. Nothing that holds one outlives it:
//!
//! ```compile_fail,E0597
//! # use tensorkeg::Value;
//! let mut state = Value::map();
//! {
//!     let weights = vec![1.0_f32];
//!     state.set("weight", &Value::borrow_tensor(&weights, &[1]).unwrap()).unwrap();
//! }
//! state.kind();
//! ```
//!
//! That goes for what is read with such a tensor as its base:
//!
//! ```compile_fail,E0505
//! # use tensorkeg::{Archive, Options, Value};
//! let weights = vec![1.0_f32];
//! let options = Options::new().with_value("base", &Value::borrow_tensor(&weights, &[1]).unwrap()).unwrap();
//! let lazy = Archive::open("delta.keg", &options).unwrap().at(&[]).unwrap();
//! drop(options);
//! drop(weights);
//! lazy.kind();
//! ```
//!
//! And a follower's tensors cannot be looked at while it changes them:
//!
//! ```compile_fail,E0502
//! # use tensorkeg::{Follower, Options, Targets};
//! let mut weights = [0.0_f32];
//! let targets = Targets::new().with("weight", &mut weights, &[1]).unwrap();
//! let mut follower = Follower::new("run", targets, &Options::new()).unwrap();
//! let seen = follower.values::<f32>("weight").unwrap();
//! follower.commit().unwrap();
//! println!("{seen:?}");
//! ```

mod error;
mod files;
mod handle;
mod message;
mod options;
mod series;
mod sys;
mod tensor;
mod value;

pub use error::{Code, Error, Result};
pub use files::{free_kept_memory, load, load_bytes, save, save_bytes, Archive};
pub use message::Message;
pub use options::Options;
pub use series::{Change, Checkpoints, Follower, Resumed};
pub use tensor::{Element, Slice, Targets};
pub use value::{Key, Kind, Value};

//! The crate, as a program uses it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use tensorkeg::{
    load, load_bytes, save, save_bytes, Archive, Checkpoints, Code, Follower, Key, Kind, Message, Options,
    Result, Slice, Targets, Value,
};

const WEIGHTS: [f32; 6] = [1.5, 2.5, 3.5, 4.5, 5.5, 6.5];

fn new_folder(name: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    if folder.exists() {
        std::fs::remove_dir_all(&folder).unwrap();
    }
    std::fs::create_dir_all(&folder).unwrap();
    folder
}

fn code<T>(result: Result<T>) -> Code {
    result.err().expect("a failure").code()
}

fn state_of(weights: &[f32]) -> Result<Value<'_>> {
    let (mut model, mut state) = (Value::map(), Value::map());
    model.set("w", &Value::borrow_tensor(weights, &[weights.len() as i64 / 2, 2])?)?;
    state.set("model", &model)?;
    Ok(state)
}

#[test]
fn each_kind_comes_back() -> Result<()> {
    let mut items = Value::tuple();
    let record = Value::record("lib.Type", &7.into())?;
    for item in
        [true.into(), (-0.5).into(), "é\0".into(), [0xff_u8][..].into(), record, Value::null(), Value::list()]
    {
        items.push(&item)?;
    }
    let mut tree = Value::map();
    tree.set("", &items)?;
    let numbers = [0, -1, 128, -129, i128::from(u64::MAX), i128::MIN];
    for (key, number) in (0..).zip(numbers) {
        tree.set(key, &number.into())?;
    }
    let loaded = load_bytes(save_bytes(&tree, &Options::new())?.as_bytes()?, &Options::new())?;
    assert!(loaded.equals(&tree)? && !loaded.equals(&items)?);
    let children = loaded.children()?;
    assert_eq!((children[0].0, children[1].0), (Key::Name(""), Key::Index(0)));
    assert_eq!(
        children[1..].iter().map(|(_, number)| number.as_i128()).collect::<Result<Vec<_>>>()?,
        numbers
    );
    assert_eq!(code(loaded.get(4)?.as_i64()), Code::Mismatch);

    let items = loaded.get("")?;
    let kinds: Vec<_> = items.children()?.iter().map(|(_, item)| item.kind()).collect();
    assert_eq!(
        kinds,
        [Kind::Bool, Kind::Float, Kind::String, Kind::Bytes, Kind::Record, Kind::Null, Kind::List]
    );
    assert_eq!((items.get(0)?.as_bool()?, items.get(1)?.as_f64()?), (true, -0.5));
    assert_eq!((items.get(2)?.as_str()?, items.get(3)?.as_bytes()?), ("é\0", &[0xff][..]));
    assert_eq!(items.get(4)?.as_record()?.0, "lib.Type");
    assert_eq!(code(items.get(7)), Code::NotFound);
    Ok(())
}

#[test]
fn text_stays_while_another_handle_changes_the_tree() -> Result<()> {
    let mut tree = Value::map();
    tree.set("name", &"long enough to be on the heap".into())?;
    let child = tree.get("name")?;
    let text = child.as_str()?;
    tree.set("name", &"x".repeat(29).as_str().into())?;
    drop(tree);
    assert_eq!(text, "long enough to be on the heap");
    Ok(())
}

#[test]
fn a_tensor_is_checked_against_its_type() -> Result<()> {
    assert_eq!(code(Value::tensor(&WEIGHTS, &[7])), Code::InvalidArgument);
    assert_eq!(code(Value::tensor(&WEIGHTS, &[6])?.values::<i32>()), Code::Mismatch);
    assert!(Value::tensor::<f64>(&[], &[0, 3])?.values::<f64>()?.is_empty());
    let tensor = Value::tensor(&WEIGHTS, &[6])?;
    let column = Value::tensor(&WEIGHTS, &[3, 2])?.slice(&[Slice::ALL, (0..1).into()])?;
    assert_eq!(code(column.values::<f32>()), Code::InvalidArgument);
    assert_eq!(column.to_dense()?.values::<f32>()?, [1.5, 3.5, 5.5]);
    tensorkeg::free_kept_memory();
    let odd = Value::borrow_data("f32", &tensor.data()?[1..5], &[1])?;
    assert_eq!(code(odd.values::<f32>()), Code::InvalidArgument);
    assert_eq!(code(Options::new().with("mmap", "true")), Code::InvalidArgument);
    Ok(())
}

#[test]
fn parts_of_a_file_are_read_into_our_memory() -> Result<()> {
    let path = new_folder("parts").join("a.keg");
    let mut metadata = Value::map();
    metadata.set("run", &"baseline".into())?;
    save(&path, &state_of(&WEIGHTS)?, &Options::new().with_value("metadata", &metadata)?)?;
    let archive = Archive::open(&path, &Options::new())?;
    assert_eq!((archive.format()?, archive.verify()?), ("keg", 0));
    assert!(archive.metadata()?.equals(&metadata)?);

    let lazy = archive.at(&["model".into(), "w".into()])?;
    assert_eq!(
        (lazy.dtype()?, lazy.shape()?, code(lazy.data())),
        ("f32", &[3, 2][..], Code::InvalidArgument)
    );
    let column = lazy.slice(&[Slice::ALL, (1..2).into()])?;
    let mut mine = [0.0_f32; 3];
    column.read_into(Targets::one(&mut mine, &[3, 1])?, &Options::new())?;
    assert_eq!(mine, [2.5, 4.5, 6.5]);
    let mut all = [0.0_f32; 6];
    archive.at(&[])?.read_into(Targets::new().with("model.w", &mut all, &[3, 2])?, &Options::new())?;
    assert_eq!(all, WEIGHTS);
    drop(archive);
    std::thread::spawn(move || {
        assert_eq!(column.read(&Options::new()).unwrap().values::<f32>().unwrap(), mine)
    })
    .join()
    .unwrap();
    // SAFETY: nothing changes the file.
    assert!(load(&path, &unsafe { Options::new().with_mmap() }?)?.equals(&state_of(&WEIGHTS)?)?);
    Ok(())
}

#[test]
fn failures_name_their_cause() -> Result<()> {
    let missing = load(new_folder("failures").join("absent.keg"), &Options::new()).unwrap_err();
    assert_eq!((missing.code(), missing.raw_os_error()), (Code::NotFound, Some(2)));
    assert!(missing.to_string().contains("absent.keg"));
    assert_eq!(code(load("a\0b", &Options::new())), Code::InvalidArgument);
    assert_eq!(code(load_bytes(b"no file of tensors at all", &Options::new())), Code::UnknownFormat);
    assert_eq!(code(save_bytes(&1.into(), &Options::new().with("format", "npy")?)), Code::Unsupported);
    assert_eq!(
        code(save_bytes(&state_of(&WEIGHTS)?, &Options::new().with("max_entries", "1")?)),
        Code::Limit
    );
    Ok(())
}

#[test]
fn a_message_points_at_its_tensors_and_is_checked() -> Result<()> {
    let weights = vec![0.25; 8192];
    let state = state_of(&weights)?;
    let message = Message::new(&state, &Options::new())?;
    assert_eq!(message.buffers()[1].as_ptr(), weights.as_ptr().cast());
    let mut wire = message.buffers().concat();
    assert!(Message::decode(&[&wire[..7], &wire[7..]], &Options::new())?.equals(&state)?);
    assert_eq!(code(Message::decode(&[&wire[..9000]], &Options::new())), Code::Truncated);
    wire[9000] ^= 1;
    assert_eq!(code(Message::decode(&[&wire], &Options::new())), Code::Corrupt);
    Ok(())
}

#[test]
fn a_follower_tracks_a_run_that_can_be_resumed() -> Result<()> {
    let folder = new_folder("series").join("run");
    let mut run =
        Checkpoints::new(&folder, &Options::new().with("full_every", "3")?.with("best_by", "loss")?)?;
    assert!(run.resume(&Options::new())?.is_none());
    let (mut trained, mut served) = (vec![0.0_f32; 4096], vec![0.0_f32; 4096]);
    let targets = Targets::new().with("w", &mut served, &[2048, 2])?;
    let mut follower = Follower::new(&folder, targets, &Options::new().with("branch", "model")?)?;
    assert_eq!(follower.prepare(Duration::ZERO)?, None);
    for (step, loss) in [(0, 3.0), (1, 1.0), (2, 2.0)] {
        trained[step as usize] = 1.0;
        run.save(step, &state_of(&trained)?, &[("loss", loss)])?;
        assert_eq!(follower.prepare(Duration::from_secs(60))?, Some(step));
        if step > 0 {
            let changes = follower.changes()?.collect::<Result<Vec<_>>>()?;
            assert_eq!((changes.len(), &*changes[0].name), (1, "w"));
            assert_eq!(changes[0].indices.values::<i64>()?, [step]);
            assert_eq!(changes[0].values.values::<f32>()?, [1.0]);
        }
        assert_eq!(follower.commit()?, Some(step));
        assert_eq!(follower.values::<f32>("w")?, trained);
    }
    drop(follower);
    assert_eq!(served, trained);
    run.wait()?;
    assert_eq!((run.steps()?, run.best()?), (vec![0, 1, 2], Some(1)));
    assert!(run.load(None, &Options::new())?.equals(&state_of(&trained)?)?);
    assert_eq!(code(run.load(Some(-1), &Options::new())), Code::NotFound);
    run.rewind(1)?;
    let resumed = run.resume(&Options::new())?.unwrap();
    trained[2] = 0.0;
    assert!(
        resumed.step == 1 && resumed.passed_over.is_empty() && resumed.state.equals(&state_of(&trained)?)?
    );
    run.close()
}

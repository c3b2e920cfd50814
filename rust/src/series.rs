use std::path::Path;
use std::time::Duration;

use crate::handle::{c_location, call, get, make, slice, Handle};
use crate::{sys, Element, Options, Result, Targets, Value};

fn some_step(step: i64) -> Option<i64> {
    (step != sys::KEG_NO_STEP).then_some(step)
}

/// A run's steps in a folder or a bucket. A save's failure is returned once, by the next call that takes
/// `&mut self`. Dropping it waits for the last save and loses that failure, so call [`Self::close`].
pub struct Checkpoints {
    handle: Handle,
}

/// What [`Checkpoints::resume`] found.
#[derive(Debug)]
#[non_exhaustive]
pub struct Resumed<'a> {
    /// The newest step that is whole.
    pub step: i64,
    /// What was saved at it.
    pub state: Value<'a>,
    /// What is wrong with each later step, the latest first.
    pub passed_over: Vec<String>,
}

impl Checkpoints {
    /// Nothing is read or written yet. The options borrow nothing, since saves use them on another thread.
    pub fn new(location: impl AsRef<Path>, options: &Options<'static>) -> Result<Self> {
        let location = c_location(location)?;
        // SAFETY: what it keeps lasts for ever.
        make(|out, error| unsafe { sys::keg_checkpoints_new(location.as_ptr(), options.raw(), out, error) })
            .map(|handle| Self { handle })
    }

    /// Returns once `state` is copied, and writes it on another thread.
    pub fn save(&mut self, step: i64, state: &Value, metrics: &[(&str, f64)]) -> Result<()> {
        let mut numbers = Value::map();
        for &(name, number) in metrics {
            numbers.set(name, &number.into())?;
        }
        // SAFETY: the other thread sees only the copy.
        call(|error| unsafe {
            sys::keg_checkpoints_save(self.handle.0, step, state.handle.0, numbers.handle.0, error)
        })
    }

    /// Waits for the last save.
    pub fn wait(&mut self) -> Result<()> {
        // SAFETY: nothing else uses the handle.
        call(|error| unsafe { sys::keg_checkpoints_wait(self.handle.0, error) })
    }

    /// Waits, and records that this process has stopped writing.
    pub fn close(self) -> Result<()> {
        // SAFETY: nothing else uses the handle.
        call(|error| unsafe { sys::keg_checkpoints_close(self.handle.0, error) })
    }

    /// Loads the newest step that is whole, and sets the later ones aside. A new run has none.
    pub fn resume<'a>(&mut self, options: &Options<'a>) -> Result<Option<Resumed<'a>>> {
        let (mut step, mut state) = (0, Handle::none());
        // SAFETY: the state can share nothing but the options' tensors.
        let causes = Value::made(|out, error| unsafe {
            sys::keg_checkpoints_resume(self.handle.0, options.raw(), &mut step, &mut state.0, out, error)
        })?;
        let passed_over = causes
            .children()?
            .iter()
            .map(|(_, cause)| cause.as_str().map(String::from))
            .collect::<Result<_>>()?;
        Ok(some_step(step).map(|step| Resumed { step, state: Value::own(state), passed_over }))
    }

    /// Loads that step, or else the latest.
    pub fn load<'a>(&mut self, step: Option<i64>, options: &Options<'a>) -> Result<Value<'a>> {
        // No negative step exists, and this one must not be taken for the latest.
        let step = step.map_or(sys::KEG_NO_STEP, |step| some_step(step).unwrap_or(i64::MIN));
        // SAFETY: the result can share nothing but the options' tensors.
        Value::made(|out, error| unsafe {
            sys::keg_checkpoints_load(self.handle.0, step, options.raw(), out, error)
        })
    }

    /// Checks this step, and sets those after it aside.
    pub fn rewind(&mut self, step: i64) -> Result<()> {
        // SAFETY: nothing else uses the handle.
        call(|error| unsafe { sys::keg_checkpoints_rewind(self.handle.0, step, error) })
    }

    /// In rising order.
    pub fn steps(&self) -> Result<Vec<i64>> {
        // SAFETY: it only reads the handle.
        let steps =
            Value::made(|out, error| unsafe { sys::keg_checkpoints_steps(self.handle.0, out, error) })?;
        let children = steps.children()?;
        children.iter().map(|(_, step)| step.as_i64()).collect()
    }

    /// By the option "best_by".
    pub fn best(&self) -> Result<Option<i64>> {
        // SAFETY: it only reads the handle.
        get(|out, error| unsafe { sys::keg_checkpoints_best(self.handle.0, out, error) }).map(some_step)
    }
}

/// What a step changes in one tensor.
#[derive(Debug)]
pub struct Change {
    /// The tensor's keys, joined with ".".
    pub name: String,
    /// Rising i64 places in the whole tensor, flattened.
    pub indices: Value<'static>,
    /// The new value at each.
    pub values: Value<'static>,
}

impl Change {
    fn at(changes: &Handle, position: usize) -> Result<Self> {
        // SAFETY: the result has new memory.
        let parts =
            Value::made(|out, error| unsafe { sys::keg_changes_at(changes.0, position, out, error) })?;
        Ok(Self { name: parts.get(0)?.as_str()?.into(), indices: parts.get(1)?, values: parts.get(2)? })
    }
}

/// Keeps the caller's memory at the newest step of a series. After a failure, it is as it was.
pub struct Follower<'a> {
    handle: Handle,
    targets: Targets<'a>,
}

impl<'a> Follower<'a> {
    /// Nothing is read yet, and the series need not exist.
    pub fn new(location: impl AsRef<Path>, targets: Targets<'a>, options: &Options) -> Result<Self> {
        let location = c_location(location)?;
        // SAFETY: it keeps the targets, as we do, and takes no option that holds a tensor.
        let handle = make(|out, error| unsafe {
            sys::keg_follower_new(location.as_ptr(), targets.tree.handle.0, options.raw(), out, error)
        })?;
        Ok(Self { handle, targets })
    }

    /// Fetches and checks the newest step, waiting up to `timeout` for one that it does not hold.
    pub fn prepare(&mut self, timeout: Duration) -> Result<Option<i64>> {
        let milliseconds = timeout.as_millis().try_into().unwrap_or(u32::MAX);
        // SAFETY: nothing else uses the handle.
        get(|out, error| unsafe { sys::keg_follower_prepare(self.handle.0, milliseconds, out, error) })
            .map(some_step)
    }

    /// What that step changes. Each tensor's change is made when it is asked for.
    pub fn changes(&mut self) -> Result<impl Iterator<Item = Result<Change>> + '_> {
        let mut count = 0;
        // SAFETY: nothing else uses the handle.
        let changes =
            make(|out, error| unsafe { sys::keg_follower_changes(self.handle.0, out, &mut count, error) })?;
        Ok((0..count).map(move |position| Change::at(&changes, position)))
    }

    /// Puts the step into the targets, with no I/O, and returns the step that they now hold.
    pub fn commit(&mut self) -> Result<Option<i64>> {
        // SAFETY: nothing that `values` gave is still borrowed.
        get(|out, error| unsafe { sys::keg_follower_commit(self.handle.0, out, error) }).map(some_step)
    }

    /// One target, as it is now.
    pub fn values<T: Element>(&self, name: &str) -> Result<&[T]> {
        let tensor = self.targets.tree.get(name)?;
        let values = tensor.values::<T>()?;
        // SAFETY: the memory is the caller's for `'a`, and only `commit` writes to it.
        Ok(unsafe { slice(values.as_ptr(), values.len()) })
    }
}

//! The traits and the macro of a workload.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{CudaSource, Define, Findings, Outcome, Result, bindings::tallyho::workload::outcomes};

/// Does the work of each item, and checks its own outcomes.
///
/// The JSON Schemas of its three types are derived. Their doc comments and `#[serde(default)]` values are what
/// `tallyho inspect` shows, and the host refuses a manifest or an option that does not fit before anything runs.
///
/// ```
/// use schemars::JsonSchema;
/// use serde::{Deserialize, Serialize};
/// use tallyho_sdk::{Empty, File, Result, Workload};
///
/// #[derive(Deserialize, JsonSchema)]
/// struct Item {
///     /// The text to count.
///     text: File,
/// }
///
/// #[derive(Serialize, Deserialize, JsonSchema)]
/// struct Count {
///     lines: usize,
/// }
///
/// struct Lines;
///
/// impl Workload for Lines {
///     const NAME: &str = "lines";
///     const VERSION: &str = "1.0.0";
///     type Item = Item;
///     type Options = Empty;
///     type Record = Count;
///
///     fn run(item: Item, _: &Empty) -> Result<Count> {
///         Ok(Count { lines: item.text.read_to_string()?.lines().count() })
///     }
/// }
///
/// tallyho_sdk::export_workload!(Lines);
///
/// let item = Item { text: File::in_memory("poem.txt", "one\ntwo\n") };
/// assert_eq!(Lines::run(item, &Empty {}).unwrap().lines, 2);
/// ```
pub trait Workload {
    /// Its name in reports, and the name of its validator.
    const NAME: &'static str;
    /// Its version, usually `env!("CARGO_PKG_VERSION")`.
    const VERSION: &'static str;
    /// The kernels that it launches on a GPU, and their headers.
    const CUDA_SOURCES: &'static [CudaSource] = &[];
    /// How many workers share a GPU, unless the user says. With two, one reads and writes while the other's kernels run. Take
    /// more if most of an item's time is the CPU's, and 1 if what is [`Prepared`](crate::Prepared) fills much of the GPU.
    const WORKERS_PER_GPU: u32 = 2;
    /// The keys that [`check`](Self::check) reads, as in [`Validator::PARAMS`](crate::Validator::PARAMS).
    const PARAMS: Option<&'static [&'static str]> = None;

    /// The fields of an item. Each [`File`](crate::File) among them is an input.
    type Item: DeserializeOwned + JsonSchema;
    /// What `--set` and `--options` may give. An option that it does not name is refused. Each
    /// [`File`](crate::File) among them is an input of every item.
    type Options: DeserializeOwned + JsonSchema;
    /// What an item reports: a struct, of at most 1 MiB as JSON. A number that may not be finite is an
    /// `Option<f64>`, since it is stored as null.
    type Record: Serialize + DeserializeOwned + JsonSchema;

    /// Called once, before the run starts, which any error refuses. It may read the files among the options.
    fn check_options(options: &Self::Options) -> Result<()> {
        let _ = options;
        Ok(())
    }

    /// Constants that the kernels are compiled with. It can read no file.
    fn cuda_defines(options: &Self::Options) -> Vec<Define> {
        let _ = options;
        Vec::new()
    }

    /// Runs one item. An error or a panic fails that item alone.
    ///
    /// A worker keeps its instance from item to item, so what is costly can be [`Prepared`](crate::Prepared) once.
    fn run(item: Self::Item, options: &Self::Options) -> Result<Self::Record>;

    /// Judges one outcome, as [`Validator::check`](crate::Validator::check) does, in a fresh instance with no GPU.
    fn check(outcome: &Outcome<Self::Record>, findings: &mut Findings) {
        let _ = (outcome, findings);
    }
}

/// For a workload that has no options, no fields or no record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(description = "")]
pub struct Empty {}

/// A workload whose manifest entries each become several items. Export it with `export_workload!(T, plan)`.
///
/// ```
/// # use schemars::JsonSchema;
/// # use serde::{Deserialize, Serialize};
/// use tallyho_sdk::{Empty, File, Planned, Planner, Result, Workload};
///
/// #[derive(Deserialize, JsonSchema)]
/// struct Entry {
///     data: File,
/// }
///
/// #[derive(Serialize, Deserialize, JsonSchema)]
/// struct Chunk {
///     data: File,
///     offset: u64,
/// }
///
/// # struct Chunked;
/// # impl Workload for Chunked {
/// #     const NAME: &str = "chunked";
/// #     const VERSION: &str = "1";
/// #     type Item = Chunk;
/// #     type Options = Empty;
/// #     type Record = Empty;
/// #     fn run(_: Chunk, _: &Empty) -> Result<Empty> { Ok(Empty {}) }
/// # }
/// impl Planner for Chunked {
///     type Entry = Entry;
///
///     fn plan(id: &str, Entry { data }: Entry, _: &Empty) -> Result<Vec<Planned<Chunk>>> {
///         let chunk = |offset| Planned::new(format!("{id}-{offset}"), Chunk { data: data.clone(), offset });
///         Ok((0..data.size()?).step_by(1000).map(chunk).collect())
///     }
/// }
///
/// tallyho_sdk::export_workload!(Chunked, plan);
///
/// let entry = Entry { data: File::in_memory("night.bin", [0; 2500]) };
/// assert_eq!(Chunked::plan("night", entry, &Empty {}).unwrap()[2].id, "night-2000");
/// ```
pub trait Planner: Workload<Item: Serialize> {
    /// The fields of a manifest entry.
    type Entry: DeserializeOwned + JsonSchema;

    /// Makes the items of the entry `id`, once, before the run starts. It may read the entry's files, and an item
    /// may read those that it is given.
    ///
    /// [`Error::bad_input`](crate::Error::bad_input), which reading a file gives, fails this entry alone. Any other
    /// error refuses it as breaking the schema would, so this is the place for rules that a schema cannot say.
    fn plan(id: &str, entry: Self::Entry, options: &Self::Options) -> Result<Vec<Planned<Self::Item>>>;
}

/// An item that a [`Planner`] made.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Planned<I> {
    /// It must be unique in the run, so it usually begins with the entry's.
    pub id: String,
    /// Heavier items start first. Without one, an item weighs the bytes of its inputs.
    pub weight: Option<f64>,
    /// What [`Workload::run`] will be given.
    pub item: I,
}

impl<I> Planned<I> {
    /// An item with no weight of its own.
    pub fn new(id: impl Into<String>, item: I) -> Self {
        Self { id: id.into(), weight: None, item }
    }

    /// Sets the weight.
    pub fn with_weight(self, weight: f64) -> Self {
        Self { weight: Some(weight), ..self }
    }
}

/// A workload that merges its items' results. Export it with `export_workload!(T, finalize)`.
///
/// ```
/// use tallyho_sdk::{Empty, Finalizer, Outcomes, Result, Workload, outputs};
///
/// # struct Tables;
/// # impl Workload for Tables {
/// #     const NAME: &str = "tables";
/// #     const VERSION: &str = "1";
/// #     type Item = Empty;
/// #     type Options = Empty;
/// #     type Record = Empty;
/// #     fn run(_: Empty, _: &Empty) -> Result<Empty> { Ok(Empty {}) }
/// # }
/// impl Finalizer for Tables {
///     fn finalize(outcomes: Outcomes<Empty>, _: &Empty) -> Result<()> {
///         for outcome in outcomes {
///             outputs::append("all.csv", outcome.output("rows.csv").read()?);
///         }
///         Ok(())
///     }
/// }
///
/// tallyho_sdk::export_workload!(Tables, finalize);
///
/// let without_rows = [tallyho_sdk::Outcome::success(Empty {})];
/// assert!(Tables::finalize(without_rows.into_iter().collect(), &Empty {}).is_err());
/// ```
pub trait Finalizer: Workload {
    /// Runs once every item has succeeded and the audit is clean, or with `--finalize-partial` on the good items
    /// alone. What it writes through [`outputs`](crate::outputs) becomes `results/`, unless it fails.
    fn finalize(outcomes: Outcomes<Self::Record>, options: &Self::Options) -> Result<()>;
}

/// The outcomes that a [`Finalizer`] merges, one at a time and in item order. A test can `collect()` its own.
pub struct Outcomes<R>(Option<std::vec::IntoIter<Outcome<R>>>);

impl<R> Outcomes<R> {
    pub(crate) fn from_host() -> Self {
        Self(None)
    }

    /// Whether some items are left out, under `--finalize-partial`, so that gaps are to be expected.
    pub fn is_partial(&self) -> bool {
        self.0.is_none() && outcomes::is_partial()
    }
}

impl<R> FromIterator<Outcome<R>> for Outcomes<R> {
    fn from_iter<I: IntoIterator<Item = Outcome<R>>>(outcomes: I) -> Self {
        Self(Some(Vec::from_iter(outcomes).into_iter()))
    }
}

impl<R: DeserializeOwned> Iterator for Outcomes<R> {
    type Item = Outcome<R>;

    fn next(&mut self) -> Option<Outcome<R>> {
        match &mut self.0 {
            Some(supplied) => supplied.next(),
            // These records were written from this type, so one that does not fit it is the workload's bug.
            None => {
                outcomes::next().map(|text| Outcome::parse(&text).unwrap_or_else(|error| panic!("{error}")))
            }
        }
    }
}

/// Makes a [`Workload`] the one that this crate exports.
///
/// After the type, name what else it implements: `plan` for [`Planner`], `finalize` for [`Finalizer`], or both,
/// as in `export_workload!(Dipoles, plan, finalize)`. Each of the three traits has an example.
#[macro_export]
macro_rules! export_workload {
    ($workload:ty $(,)?) => {
        $crate::__export!(validator, $crate::export::OfWorkload<$workload>);
        $crate::__export!(parameters, $crate::export::OfWorkload<$workload>);
        $crate::__export!(setup, $crate::export::OfWorkload<$workload>);
        $crate::__export!(workload, $crate::export::OfWorkload<$workload>);
    };
    ($workload:ty, plan $(,)?) => {
        $crate::__export!(validator, $crate::export::OfWorkload<$workload>);
        $crate::__export!(parameters, $crate::export::OfWorkload<$workload>);
        $crate::__export!(setup, $crate::export::OfWorkload<$workload>);
        $crate::__export!(workload, $crate::export::OfPlanner<$workload>);
        $crate::__export!(plan, $crate::export::OfPlanner<$workload>);
    };
    ($workload:ty, finalize $(,)?) => {
        $crate::export_workload!($workload);
        $crate::__export!(finalize, $crate::export::OfWorkload<$workload>);
    };
    ($workload:ty, plan, finalize $(,)?) => {
        $crate::export_workload!($workload, plan);
        $crate::__export!(finalize, $crate::export::OfWorkload<$workload>);
    };
}

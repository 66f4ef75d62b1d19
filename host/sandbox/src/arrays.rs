//! The host's side of the interfaces that read and write arrays.

use std::{fs::File, ops::Range, sync::Arc};

use tallyho_compute::{
    self, BufferId, Layout, Scalar,
    arrays::{
        self, Array, ArrayFile, Element, Format, NewArray, ReadError, Sample, Selector, Values, Window,
        WriteError, Writer,
    },
    with_scalar,
};
use tallyho_core::model::{Code, ItemError, Problem};
use wasmtime::{
    Result,
    component::{HasSelf, Linker, Resource},
};

use self::bindings::tallyho::{
    checks::arrays::{self as wit, Part, Summary},
    workload::array_io,
};
use crate::{
    Source, State, access::cannot_write, compute::bindings::tallyho::workload::buffers::Number,
    devices::item_error,
};

mod bindings {
    wasmtime::component::bindgen!({
        path: ["../../wit/checks", "../../wit/workload"],
        world: "tallyho:workload/array-imports",
        imports: { default: trappable },
        with: {
            "tallyho:checks/files": crate::bindings::files,
            "tallyho:workload/buffers": crate::compute::bindings::tallyho::workload::buffers,
        },
    });
}

const QUANTILE_LIMIT: usize = 256;

/// The outer error ends the guest's call. The inner one is the guest's to handle.
type Reply<T> = Result<Result<T, String>>;

/// Passes an inner error on to the guest.
macro_rules! or_reply {
    ($result:expr) => {
        match $result {
            Ok(value) => value,
            Err(error) => return Ok(Err(error.to_string())),
        }
    };
}

pub fn link(linker: &mut Linker<State>) -> Result<()> {
    wit::add_to_linker::<State, HasSelf<State>>(linker, |state| state)?;
    array_io::add_to_linker::<State, HasSelf<State>>(linker, |state| state)
}

impl State {
    /// Every call names its file anew, so a guest can keep nothing that reaches an earlier item's files.
    fn array_file(&mut self, source: &Source) -> Result<Arc<ArrayFile>, String> {
        self.arrays.open(&self.access.readable(source)?).map_err(|error| error.to_string())
    }

    fn with_array<T>(
        &mut self,
        call: &str,
        array: &wit::Array,
        work: impl FnOnce(&mut Self, &Array) -> Reply<T>,
    ) -> Reply<T> {
        self.host_call(call, |state| {
            let file = or_reply!(state.array_file(&array.file));
            let (_, array) = or_reply!(file.array(Selector::Index(array.part as usize)));
            let reply = work(state, array);
            if let Some(doubt) = array.doubt() {
                state.warn(Problem::warning(Code::ChecksumStale, doubt));
            }
            reply
        })
    }

    /// Reads the `wanted` elements, whose memory counts as the guest's while the host holds it.
    fn read_elements<T>(
        &mut self,
        array: &wit::Array,
        wanted: impl FnOnce(&Array) -> Range<u64>,
        read: impl FnOnce(&Array, Range<u64>) -> Result<T, ReadError>,
    ) -> Reply<T> {
        self.with_array("arrays.read", array, |state, array| {
            let range = wanted(array);
            let bytes = or_reply!(array.memory_to_read(&range));
            state.budget.charge(bytes)?;
            let read = read(array, range);
            state.budget.release(bytes);
            Ok(read.map_err(|error| error.to_string()))
        })
    }

    fn read_bytes_of<T: Sample>(&mut self, array: &wit::Array, range: Range<u64>) -> Reply<Vec<u8>> {
        self.read_elements(
            array,
            |_| range,
            |array, range| Ok(bytemuck::cast_slice(&array.read::<T>(range)?).to_vec()),
        )
    }

    /// The array as the writers take it, with its values where they are.
    fn new_array<'a>(&'a mut self, array: &'a array_io::NewArray) -> Result<NewArray<'a>> {
        let array_io::NewArray { name, shape, element, values, header } = array;
        let values = match values {
            array_io::Values::Buffer(handle) => {
                let (id, compute) = (*self.table.get(handle)?, self.compute()?);
                let held = compute.layout(id).map_err(item_error)?.element;
                with_scalar!(held, T => compute.values::<T>(id).map(Values::from)).map_err(item_error)?
            }
            array_io::Values::Floats(values) => Values::F64(values),
            array_io::Values::Integers(values) => Values::I64(values),
            array_io::Values::Texts(values) => Values::Texts(values),
        };
        Ok(NewArray { name, shape, element: (*element).into(), values, header })
    }

    fn create_output(&self, name: &str) -> Result<File, ItemError> {
        File::create(self.access.writable(name)?).map_err(|error| cannot_write(name, error))
    }

    fn load_with<T: Scalar>(
        &mut self,
        view: &wit::Array,
        window: Option<array_io::Window>,
        fill: impl FnOnce(&Array, &Window, &mut [T]) -> Result<(), ReadError>,
    ) -> Reply<Resource<BufferId>> {
        self.with_array("arrays.load", view, |state, array| {
            let window = matrix_window(&view.shape, window);
            let [rows, columns] = or_reply!(array.check_window(&window));
            let compute = state.compute()?;
            let id = compute.create(Layout { element: T::ELEMENT, rows, columns }).map_err(item_error)?;
            if let Err(error) = fill(array, &window, compute.values_mut(id).map_err(item_error)?) {
                compute.free(id);
                return Ok(Err(error.to_string()));
            }
            Ok(Ok(state.table.push(id)?))
        })
    }
}

impl wit::Host for State {
    fn parts(&mut self, source: Source) -> Reply<Vec<Part>> {
        let file = or_reply!(self.array_file(&source));
        let parts = or_reply!(file.parts()).iter().enumerate().map(|(index, part)| Part {
            name: part.name.clone(),
            array: part.array().map(|array| view(&source, index, array.shape(), array)),
        });
        Ok(Ok(parts.collect()))
    }

    fn open(&mut self, source: Source, which: wit::Selector) -> Reply<wit::Array> {
        let file = or_reply!(self.array_file(&source));
        let (index, array) = or_reply!(file.array(selector(&which)));
        Ok(Ok(view(&source, index, array.shape(), array)))
    }

    fn open_image(&mut self, source: Source, which: wit::Selector) -> Reply<wit::Array> {
        let file = or_reply!(self.array_file(&source));
        let (index, array) = or_reply!(file.image(selector(&which)));
        Ok(Ok(view(&source, index, &array.plane().unwrap_or_default(), array)))
    }

    fn header(&mut self, array: wit::Array) -> Reply<Vec<String>> {
        Ok(self.array_file(&array.file).map(|file| file.header(array.part as usize)))
    }

    fn statistics(&mut self, array: wit::Array) -> Reply<Summary> {
        self.with_array("arrays.statistics", &array, |_, array| {
            let arrays::Statistics { finite, nan, infinite, min, max, mean, std } =
                or_reply!(array.statistics());
            Ok(Ok(Summary { finite, nan, infinite, min, max, mean, std }))
        })
    }

    fn quantiles(&mut self, array: wit::Array, fractions: Vec<f64>) -> Reply<Vec<f64>> {
        if fractions.len() > QUANTILE_LIMIT
            || !fractions.iter().all(|fraction| (0.0..=1.0).contains(fraction))
        {
            return Ok(Err(format!("quantiles take at most {QUANTILE_LIMIT} fractions, each from 0 to 1")));
        }
        self.read_elements(&array, Array::all, |array, _| array.quantiles(&fractions))
    }

    fn read_floats(&mut self, array: wit::Array, start: u64, count: u64) -> Reply<Vec<f64>> {
        self.read_elements(&array, |_| span(start, count), Array::read)
    }

    fn read_integers(&mut self, array: wit::Array, start: u64, count: u64) -> Reply<Vec<i64>> {
        self.read_elements(&array, |_| span(start, count), Array::read)
    }

    fn read_packed(
        &mut self,
        array: wit::Array,
        start: u64,
        count: u64,
        element: wit::Element,
    ) -> Reply<Vec<u8>> {
        let read = match element.into() {
            Element::U8 => Self::read_bytes_of::<u8>,
            Element::I32 => Self::read_bytes_of::<i32>,
            Element::I64 => Self::read_bytes_of::<i64>,
            Element::F16 => Self::read_bytes_of::<tallyho_compute::f16>,
            Element::F32 => Self::read_bytes_of::<f32>,
            Element::F64 => Self::read_bytes_of::<f64>,
            other => return Ok(Err(format!("values are not read as {other}"))),
        };
        read(self, &array, span(start, count))
    }

    fn read_texts(&mut self, array: wit::Array, start: u64, count: u64) -> Reply<Vec<String>> {
        self.read_elements(&array, |_| span(start, count), Array::read_text)
    }
}

impl array_io::Host for State {
    fn load(&mut self, array: wit::Array, window: Option<array_io::Window>) -> Reply<Resource<BufferId>> {
        self.load_as(array, window, Number::Float64)
    }

    fn load_as(
        &mut self,
        array: wit::Array,
        window: Option<array_io::Window>,
        number: Number,
    ) -> Reply<Resource<BufferId>> {
        if let Number::Int64 = number {
            return self.load_with(&array, window, Array::read_window_exactly);
        }
        with_scalar!(number.into(), T => self.load_with(&array, window, Array::read_window::<T>))
    }

    fn load_mask(
        &mut self,
        array: wit::Array,
        window: Option<array_io::Window>,
        bits: u64,
    ) -> Reply<Resource<BufferId>> {
        self.load_with(&array, window, |array, window, out: &mut [f64]| {
            // The integers are read into the buffer's own memory, and replaced there.
            array.read_window::<i64>(window, bytemuck::cast_slice_mut(out))?;
            for slot in out {
                let value = slot.to_bits();
                *slot = if value & bits != 0 || value.cast_signed() == i64::MIN { f64::NAN } else { 0.0 };
            }
            Ok(())
        })
    }

    fn write(&mut self, name: String, arrays: Vec<array_io::NewArray>) -> Result<()> {
        self.host_call("arrays.write", |state| {
            let failed = |error: WriteError| cannot_write(&name, error);
            let format = Format::of(&name).map_err(failed)?;
            let mut writer = Writer::new(state.create_output(&name)?, format);
            for array in &arrays {
                writer.push(state.new_array(array)?).map_err(failed)?;
            }
            Ok(writer.finish().map_err(failed)?)
        })
    }

    fn append(&mut self, name: String, rows: array_io::NewArray) -> Result<()> {
        self.host_call("arrays.append", |state| {
            if Format::of(&name).ok() != Some(Format::Npy) {
                return Err(cannot_write(&name, "rows can be appended only to a .npy file").into());
            }
            let file = File::options()
                .create(true)
                .truncate(false)
                .read(true)
                .write(true)
                .open(state.access.writable(&name)?);
            let file = file.map_err(|error| cannot_write(&name, error))?;
            Ok(arrays::append_rows(&file, state.new_array(&rows)?)
                .map_err(|error| cannot_write(&name, error))?)
        })
    }

    fn write_png(&mut self, name: String, rows: u32, columns: u32, pixels: Vec<u8>) -> Result<()> {
        self.host_call("arrays.write-png", |state| {
            let written = arrays::write_png(state.create_output(&name)?, rows, columns, &pixels);
            Ok(written.map_err(|error| cannot_write(&name, error))?)
        })
    }
}

fn view(source: &Source, part: usize, shape: &[u64], array: &Array) -> wit::Array {
    wit::Array {
        file: source.clone(),
        part: part as u32,
        shape: shape.to_vec(),
        element: array.element().into(),
    }
}

fn selector(which: &wit::Selector) -> Selector<'_> {
    match which {
        wit::Selector::First => Selector::First,
        wit::Selector::Index(index) => Selector::Index(*index as usize),
        wit::Selector::Name(name) => Selector::Name(name),
    }
}

fn span(start: u64, count: u64) -> Range<u64> {
    start..start.saturating_add(count)
}

/// The window, or else the whole, of the matrix that the guest takes an array of `shape` for.
fn matrix_window(shape: &[u64], window: Option<array_io::Window>) -> Window {
    let (height, row) = match shape {
        [height, row @ ..] if !row.is_empty() => (*height, row),
        vector => (1, vector),
    };
    let width = row.iter().fold(1_u64, |width, &length| width.saturating_mul(length));
    let (rows, columns) =
        window.map_or((0..height, 0..width), |w| (span(w.row, w.rows), span(w.column, w.columns)));
    Window { width, rows, columns }
}

macro_rules! same_elements {
    ($($ours:ident = $theirs:ident),*) => {
        impl From<Element> for wit::Element {
            fn from(element: Element) -> Self {
                match element { $(Element::$ours => Self::$theirs),* }
            }
        }

        impl From<wit::Element> for Element {
            fn from(element: wit::Element) -> Self {
                match element { $(wit::Element::$theirs => Self::$ours),* }
            }
        }
    };
}

same_elements! {
    Bool = Boolean, I8 = Int8, I16 = Int16, I32 = Int32, I64 = Int64, U8 = Uint8, U16 = Uint16, U32 = Uint32,
    U64 = Uint64, F16 = Float16, F32 = Float32, F64 = Float64, Text = Text
}

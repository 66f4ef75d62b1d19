//! Gives workloads buffers, operators and kernel launches.

use std::time::Instant;

use bindings::tallyho::workload::{buffers, kernels, operators};
use tallyho_compute::{self as compute, Argument, BufferId, Element, Launch, Layout, cpu};
use tallyho_core::model::{Code, Problem};
use wasmtime::{
    Result,
    component::{HasSelf, Linker, Resource},
};

use crate::{State, devices::item_error};

pub mod bindings {
    wasmtime::component::bindgen!({
        path: ["../../wit/checks", "../../wit/workload"],
        world: "tallyho:workload/compute-imports",
        imports: { default: trappable },
        with: { "tallyho:workload/buffers.buffer": tallyho_compute::BufferId },
    });
}

pub fn link(linker: &mut Linker<State>) -> Result<()> {
    bindings::ComputeImports::add_to_linker::<State, HasSelf<State>>(linker, |state| state)
}

impl State {
    /// Only workers and finalizers have buffers.
    pub(super) fn compute(&mut self) -> Result<&mut compute::Compute> {
        let Some(compute) = &mut self.compute else {
            wasmtime::bail!("buffers can be used only to run an item or to finalize, not to plan or judge")
        };
        if self.spans.profiling() && compute.profiled_since.is_none() {
            let started = compute.backend.start_profile(*compute.profiled_since.insert(Instant::now()));
            if let Err(why) = started {
                let message = format!("the GPU's work is not timed: {why}");
                self.warnings.retain(|warning| warning.code != Code::ProfilerUnavailable);
                self.warnings.push(Problem::warning(Code::ProfilerUnavailable, message));
            }
        }
        Ok(&mut compute.backend)
    }

    /// A host call on buffers. Its error ends the attempt, so no guest can carry on from a faulted device.
    fn computing<T>(
        &mut self,
        name: &str,
        work: impl FnOnce(&mut compute::Compute) -> compute::Result<T>,
    ) -> Result<T> {
        self.host_call(name, |state| Ok(work(state.compute()?).map_err(item_error)?))
    }

    fn buffer(&self, handle: &Resource<BufferId>) -> Result<BufferId> {
        Ok(*self.table.get(handle)?)
    }

    fn formula(&self, formula: operators::Formula) -> Result<cpu::Formula> {
        use cpu::{Map, Step};
        use operators::{Convolution, Step as Wit, Taps, Term};
        let term = |Term { coefficient, factors }| cpu::Term { coefficient, factors: planes(factors) };
        let step = |step| {
            Ok(match step {
                Wit::Read(buffer) => Step::Read(self.buffer(&buffer)?),
                Wit::AlongX(values) => Step::AlongX(values),
                Wit::AlongY(values) => Step::AlongY(values),
                Wit::Convolve(Convolution { source, taps: Taps::Separable((along_y, along_x)) }) => {
                    Step::Convolve(self.buffer(&source)?, cpu::Taps::Separable { along_y, along_x })
                }
                Wit::Convolve(Convolution { source, taps: Taps::Full(rows) }) => {
                    Step::Convolve(self.buffer(&source)?, cpu::Taps::Full(rows))
                }
                Wit::Sum(terms) => Step::Sum(terms.into_iter().map(term).collect()),
                Wit::Reciprocal(plane) => Step::Map(plane as usize, Map::Reciprocal),
                Wit::Absolute(plane) => Step::Map(plane as usize, Map::Absolute),
                Wit::Within((plane, low, high)) => Step::Map(plane as usize, Map::Within(low, high)),
                Wit::Fill((plane, instead)) => Step::Map(plane as usize, Map::Fill(instead)),
            })
        };
        let steps = formula.steps.into_iter().map(step).collect::<Result<_>>()?;
        Ok(cpu::Formula { rows: formula.rows as usize, columns: formula.columns as usize, steps })
    }
}

fn planes(indices: Vec<u32>) -> Vec<cpu::Plane> {
    indices.into_iter().map(|index| index as usize).collect()
}

impl From<buffers::Number> for Element {
    fn from(number: buffers::Number) -> Self {
        match number {
            buffers::Number::Uint8 => Self::U8,
            buffers::Number::Int32 => Self::I32,
            buffers::Number::Int64 => Self::I64,
            buffers::Number::Float16 => Self::F16,
            buffers::Number::Float32 => Self::F32,
            buffers::Number::Float64 => Self::F64,
        }
    }
}

impl buffers::Host for State {
    fn create(&mut self, number: buffers::Number, rows: u32, columns: u32) -> Result<Resource<BufferId>> {
        let layout = Layout { element: number.into(), rows: rows as usize, columns: columns as usize };
        let id = self.compute()?.create(layout).map_err(item_error)?;
        Ok(self.table.push(id)?)
    }
}

impl buffers::HostBuffer for State {
    fn new(&mut self, element: buffers::Element, rows: u32, columns: u32) -> Result<Resource<BufferId>> {
        let number = match element {
            buffers::Element::Uint8 => buffers::Number::Uint8,
            buffers::Element::Int32 => buffers::Number::Int32,
            buffers::Element::Float32 => buffers::Number::Float32,
            buffers::Element::Float64 => buffers::Number::Float64,
        };
        buffers::Host::create(self, number, rows, columns)
    }

    fn shape(&mut self, buffer: Resource<BufferId>) -> Result<(u32, u32)> {
        let id = self.buffer(&buffer)?;
        let layout = self.compute()?.layout(id).map_err(item_error)?;
        Ok((layout.rows.try_into()?, layout.columns.try_into()?))
    }

    fn read(&mut self, buffer: Resource<BufferId>, first: u64, count: u32) -> Result<Vec<u8>> {
        let id = self.buffer(&buffer)?;
        self.computing("buffer.read", |compute| {
            let layout = compute.layout(id)?;
            let bytes = layout.byte_range(first, count as usize * layout.element.bytes())?;
            Ok(compute.values::<u8>(id)?[bytes].to_vec())
        })
    }

    fn read_grid(
        &mut self,
        buffer: Resource<BufferId>,
        rows: buffers::Series,
        columns: buffers::Series,
    ) -> Result<Vec<f64>> {
        let id = self.buffer(&buffer)?;
        let series = |buffers::Series { first, step, count }| compute::Series { first, step, count };
        self.computing("buffer.read-grid", |compute| compute.read_grid(id, series(rows), series(columns)))
    }

    fn write(&mut self, buffer: Resource<BufferId>, first: u64, bytes: Vec<u8>) -> Result<()> {
        let id = self.buffer(&buffer)?;
        self.computing("buffer.write", |compute| {
            let range = compute.layout(id)?.byte_range(first, bytes.len())?;
            compute.values_mut::<u8>(id)?[range].copy_from_slice(&bytes);
            Ok(())
        })
    }

    fn drop(&mut self, buffer: Resource<BufferId>) -> Result<()> {
        let id = self.table.delete(buffer)?;
        self.compute()?.free(id);
        Ok(())
    }
}

impl kernels::Host for State {
    fn available(&mut self) -> Result<bool> {
        Ok(self.compute.as_ref().is_some_and(|compute| compute.backend.has_gpu()))
    }

    fn launch(
        &mut self,
        kernel: String,
        grid: (u32, u32, u32),
        block: (u32, u32, u32),
        shared_bytes: u32,
        arguments: Vec<kernels::Argument>,
    ) -> Result<()> {
        self.start(
            kernel,
            grid,
            block,
            shared_bytes,
            arguments.into_iter().map(kernels::Operand::Plain).collect(),
        )
    }

    fn start(
        &mut self,
        kernel: String,
        grid: (u32, u32, u32),
        block: (u32, u32, u32),
        shared_bytes: u32,
        operands: Vec<kernels::Operand>,
    ) -> Result<()> {
        use kernels::Argument as Wit;
        let argument = |operand| {
            let argument = match operand {
                kernels::Operand::Plain(argument) => argument,
                kernels::Operand::Bytes(bytes) => return Ok(Argument::Bytes(bytes)),
            };
            Ok(match argument {
                Wit::Input(buffer) => Argument::Input(self.buffer(&buffer)?),
                Wit::Output(buffer) => Argument::Output(self.buffer(&buffer)?),
                Wit::Int32(value) => Argument::I32(value),
                Wit::Uint32(value) => Argument::U32(value),
                Wit::Int64(value) => Argument::I64(value),
                Wit::Uint64(value) => Argument::U64(value),
                Wit::Float32(value) => Argument::F32(value),
                Wit::Float64(value) => Argument::F64(value),
            })
        };
        let arguments: Vec<_> = operands.into_iter().map(argument).collect::<Result<_>>()?;
        let launch = Launch { kernel, grid: grid.into(), block: block.into(), shared_bytes };
        self.computing("kernels.launch", |compute| compute.launch(&launch, &arguments))
    }

    fn synchronize(&mut self) -> Result<()> {
        self.computing("kernels.synchronize", compute::Compute::synchronize)
    }
}

impl operators::Host for State {
    fn multiply(&mut self, left: operators::Factor, right: operators::Factor) -> Result<Resource<BufferId>> {
        let factor = |operators::Factor { source, first_row, rows, is_transposed }| -> Result<_> {
            let rows = first_row as usize..first_row as usize + rows as usize;
            Ok(cpu::Factor { buffer: self.buffer(&source)?, rows, is_transposed })
        };
        let (left, right) = (factor(left)?, factor(right)?);
        let id = self.computing("operators.multiply", |compute| compute.multiply(&left, &right))?;
        Ok(self.table.push(id)?)
    }

    fn evaluate(
        &mut self,
        formula: operators::Formula,
        outputs: Vec<(u32, Resource<BufferId>)>,
        measured: Vec<u32>,
    ) -> Result<Vec<operators::Moments>> {
        let output = |(plane, buffer): &(u32, _)| Ok((*plane as usize, self.buffer(buffer)?));
        let (formula, outputs) =
            (self.formula(formula)?, outputs.iter().map(output).collect::<Result<Vec<_>>>()?);
        let all = self.computing("operators.evaluate", |compute| {
            compute.evaluate(&formula, &outputs, &planes(measured))
        })?;
        let lower = |moments @ cpu::Moments { count, mean, minimum, maximum, .. }| operators::Moments {
            count,
            mean,
            variance: moments.variance(),
            minimum,
            maximum,
        };
        Ok(all.into_iter().map(lower).collect())
    }

    fn gram(
        &mut self,
        formula: operators::Formula,
        weight: u32,
        columns: Vec<Vec<u32>>,
    ) -> Result<operators::GramMatrix> {
        let (formula, columns) =
            (self.formula(formula)?, columns.into_iter().map(planes).collect::<Vec<_>>());
        let cpu::Gram { sums, count } =
            self.computing("operators.gram", |compute| compute.gram(&formula, weight as usize, &columns))?;
        Ok(operators::GramMatrix { sums, count })
    }

    fn quantile(&mut self, formula: operators::Formula, plane: u32, fraction: f64) -> Result<f64> {
        let formula = self.formula(formula)?;
        self.computing("operators.quantile", |compute| compute.quantile(&formula, plane as usize, fraction))
    }

    fn peaks(
        &mut self,
        source: Resource<BufferId>,
        reach: u32,
        least: f64,
        most: u32,
    ) -> Result<Vec<operators::Peak>> {
        let source = self.buffer(&source)?;
        let peaks = self.computing("operators.peaks", |compute| {
            compute.peaks(source, reach as usize, least, most as usize)
        })?;
        let lower = |cpu::Peak { row, column, value }| operators::Peak {
            row: row as u32,
            column: column as u32,
            value,
        };
        Ok(peaks.into_iter().map(lower).collect())
    }

    fn running_median(&mut self, source: Resource<BufferId>, side: u32) -> Result<Resource<BufferId>> {
        let source = self.buffer(&source)?;
        let id = self
            .computing("operators.running-median", |compute| compute.running_median(source, side as usize))?;
        Ok(self.table.push(id)?)
    }
}

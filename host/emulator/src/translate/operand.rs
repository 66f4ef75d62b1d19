//! Finds the register for each operand, and emits steps that work on each thread alone.

use std::{array, time::SystemTime};

use super::{Result, Symbol, Translator};
use crate::{
    program::{Action, Register, Row, WARP, special},
    ptx::{Kind, Operand, Type},
};

/// The bits of a number where a value of the type `wanted` is expected.
pub fn literal(operand: &Operand, wanted: Type) -> Option<u64> {
    Some(match (operand, wanted.kind, wanted.bits) {
        (&Operand::Double(value), Kind::Float, 32) => (value as f32).to_bits().into(),
        (&Operand::Single(bits), Kind::Float, 64) => f64::from(f32::from_bits(bits)).to_bits(),
        (&Operand::Double(value), ..) => value.to_bits(),
        (&Operand::Single(bits), ..) => bits.into(),
        (&Operand::Integer(value), ..) => value,
        _ => return None,
    })
}

pub fn exactly<const N: usize>(operands: &[Operand]) -> Result<&[Operand; N]> {
    operands.try_into().map_err(|_| format!("{N} operands were expected, not {}", operands.len()))
}

/// The members of a vector or a pair, or the operand itself.
pub fn members(operand: &Operand) -> &[Operand] {
    if let Operand::List(members) = operand { members } else { std::slice::from_ref(operand) }
}

impl Translator<'_> {
    /// The register that holds an operand's value. A variable's value is its address.
    pub(super) fn read(&mut self, operand: &Operand, wanted: Type) -> Result<Register> {
        match operand {
            Operand::Name(name) => match self.look_up(name) {
                Ok(Symbol::Register(register)) => Ok(register),
                Ok(Symbol::Variable { address, .. }) => Ok(self.constant(address)),
                Ok(Symbol::Label(_)) => Err(format!("the label {name} is used as a value")),
                Err(why) => self.special(name).ok_or(why),
            },
            Operand::Not(name) => {
                let predicate = self.read(&Operand::Name(name.clone()), wanted)?;
                Ok(self.derive([predicate], |[p]| !p))
            }
            _ => literal(operand, wanted)
                .map(|bits| self.constant(bits))
                .ok_or(format!("{operand:?} is no value")),
        }
    }

    pub(super) fn write(&mut self, operand: &Operand) -> Result<Register> {
        match operand {
            Operand::Name(name) if name == "_" => Ok(special::SINK),
            Operand::Name(name) if let Symbol::Register(register) = self.look_up(name)? => Ok(register),
            _ => Err(format!("{operand:?} is no register")),
        }
    }

    /// The registers of `d, a, b, …`.
    pub(super) fn registers<const N: usize>(
        &mut self,
        operands: &[Operand],
        of: Type,
    ) -> Result<(Register, [Register; N])> {
        let (result, sources) = operands.split_first().ok_or("there are no operands")?;
        let mut registers = [0; N];
        for (register, source) in registers.iter_mut().zip(exactly::<N>(sources)?) {
            *register = self.read(source, of)?;
        }
        Ok((self.write(result)?, registers))
    }

    pub(super) fn constant(&mut self, bits: u64) -> Register {
        if let Some(&register) = self.constants.get(&bits) {
            return register;
        }
        let register = self.new_register();
        self.constants.insert(bits, register);
        self.program.constants.push((register, bits));
        register
    }

    /// Translates `d, a, b, …` as `d = function([a, b, …])`.
    pub(super) fn apply<const N: usize>(
        &mut self,
        operands: &[Operand],
        of: Type,
        function: impl Function<N>,
    ) -> Result {
        let (result, sources) = self.registers(operands, of)?;
        self.compute(result, sources, function);
        Ok(())
    }

    /// A new register that is set to `function(sources)`.
    pub(super) fn derive<const N: usize>(
        &mut self,
        sources: [Register; N],
        function: impl Function<N>,
    ) -> Register {
        let result = self.new_register();
        self.compute(result, sources, function);
        result
    }

    pub(super) fn assign(&mut self, result: Register, source: Register) {
        self.compute(result, [source], |[value]| value);
    }

    /// `function` is applied in every lane, so that the loop is vectorised. It must not panic on rubbish.
    pub(super) fn compute<const N: usize>(
        &mut self,
        result: Register,
        sources: [Register; N],
        function: impl Function<N>,
    ) {
        self.emit(Action::Compute(Box::new(move |rows, lanes| {
            let sources: [&Row; N] = array::from_fn(|index| &rows[sources[index]]);
            let values = Row::from_fn(|lane| function(array::from_fn(|index| sources[index].0[lane])));
            rows[result].assign(&values, lanes);
        })));
    }

    fn special(&mut self, name: &str) -> Option<Register> {
        let (name, axis) = name.split_once('.').unwrap_or((name, "x"));
        let axis = ["x", "y", "z"].iter().position(|&known| known == axis)?;
        let lane = [special::LANE];
        Some(match name {
            "%tid" => special::THREAD + axis,
            "%ntid" => special::BLOCK_SIZE + axis,
            "%ctaid" => special::BLOCK + axis,
            "%nctaid" => special::GRID_SIZE + axis,
            "%laneid" => special::LANE,
            "%warpid" => special::WARP,
            "%dynamic_smem_size" => special::DYNAMIC_SHARED_BYTES,
            "%smid" => self.constant(0),
            "WARP_SZ" => self.constant(WARP as u64),
            "%lanemask_eq" => self.derive(lane, |[lane]| 1 << lane),
            "%lanemask_lt" => self.derive(lane, |[lane]| (1 << lane) - 1),
            "%lanemask_le" => self.derive(lane, |[lane]| (2 << lane) - 1),
            "%lanemask_ge" => self.derive(lane, |[lane]| u64::MAX << lane),
            "%lanemask_gt" => self.derive(lane, |[lane]| u64::MAX << lane << 1),
            "%clock" | "%clock64" | "%globaltimer" => {
                self.derive([], |[]| SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64)
            }
            _ => return None,
        })
    }
}

/// What an instruction does in one thread, to the bits of its `N` sources.
pub trait Function<const N: usize>: Fn([u64; N]) -> u64 + Send + Sync + 'static {}

impl<const N: usize, F: Fn([u64; N]) -> u64 + Send + Sync + 'static> Function<N> for F {}

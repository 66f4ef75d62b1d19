//! Loads, stores, atomic operations and the spaces of addresses.

use super::{Opcode, Result, Symbol, Translator, operand::members, round::Format, unknown};
use crate::{
    heap::{LOCAL_WINDOW, PARAMETER_WINDOW, SHARED_WINDOW, WINDOW_BITS},
    program::{Access, Action, Extender, Operation, Register},
    ptx::{Kind, Operand, Space, Type},
};

const SCOPES_AND_HINTS: [&str; 15] =
    ["cta", "gpu", "sys", "weak", "nc", "ca", "cg", "cs", "lu", "cv", "wb", "wt", "v2", "v4", "v8"];
const ORDERS: [&str; 5] = ["volatile", "relaxed", "acquire", "release", "acq_rel"];

fn window_of(space: Option<Space>) -> u64 {
    match space {
        None | Some(Space::Global) => 0,
        Some(Space::Shared) => SHARED_WINDOW,
        Some(Space::Local) => LOCAL_WINDOW,
        Some(Space::Parameter) => PARAMETER_WINDOW,
    }
}

impl Translator<'_> {
    pub(super) fn access(&mut self, opcode: &mut Opcode, operands: &[Operand]) -> Result {
        let (element, space) = (opcode.only_type()?, opcode.take_as(Space::named));
        let order = opcode.take_one(&ORDERS);
        let is_strong = !order.is_empty();
        self.program.has_fences |= matches!(order, "acquire" | "release" | "acq_rel");
        opcode.ignore(|modifier| SCOPES_AND_HINTS.contains(&modifier) || modifier.starts_with('L'));
        let access = match (opcode.name, operands) {
            ("ld" | "ldu", [values, address]) => {
                let values = members(values).iter().map(|value| self.write(value)).collect::<Result<_>>()?;
                Access { is_strong, ..self.load(values, element, address, space)? }
            }
            ("st", [address, values]) => {
                let values =
                    members(values).iter().map(|value| self.read(value, element)).collect::<Result<_>>()?;
                Access {
                    operation: Operation::Store,
                    is_strong,
                    ..self.load(values, element, address, space)?
                }
            }
            ("atom", [result, address, sources @ ..]) => {
                self.atomic(opcode, result, address, sources, space)?
            }
            ("red", [address, sources @ ..]) => {
                self.atomic(opcode, &Operand::Name("_".into()), address, sources, space)?
            }
            _ => return unknown(),
        };
        self.emit(Action::Access(access));
        Ok(())
    }

    pub(super) fn load(
        &mut self,
        values: Vec<Register>,
        element: Type,
        address: &Operand,
        space: Option<Space>,
    ) -> Result<Access> {
        let Operand::Address(base, offset) = address else {
            return Err(format!("{address:?} is no address"));
        };
        let window = match &**base {
            Operand::Name(name) if let Symbol::Variable { window, .. } = self.look_up(name)? => window,
            _ => window_of(space),
        };
        let base = self.read(base, Type::U64)?;
        Ok(Access {
            operation: Operation::Load,
            element,
            values,
            base,
            offset: *offset,
            window,
            is_strong: false,
        })
    }

    fn atomic(
        &mut self,
        opcode: &mut Opcode,
        result: &Operand,
        address: &Operand,
        sources: &[Operand],
        space: Option<Space>,
    ) -> Result<Access> {
        let element = opcode.only_type()?;
        let (Some(first), Some(last)) = (sources.first(), sources.last()) else { return unknown() };
        let operands = [self.read(first, element)?, self.read(last, element)?];
        let (int, float) = (Extender::new(element), Format::plain(element));
        let operation =
            opcode.take_one(&["add", "min", "max", "inc", "dec", "and", "or", "xor", "exch", "cas"]);
        let update: Box<dyn Fn([u64; 3]) -> u64 + Send + Sync> = match operation {
            "add" if element.kind == Kind::Float => {
                opcode.take("noftz");
                Box::new(move |[old, a, _]| float.map([old, a], |[old, a]| (old + a, 0.0)))
            }
            "inc" => Box::new(move |[old, a, _]| if old >= int.extend(a) { 0 } else { old + 1 }),
            "dec" => Box::new(move |[old, a, _]| if old == 0 || old > int.extend(a) { a } else { old - 1 }),
            "exch" => Box::new(|[_, a, _]| a),
            "cas" => {
                Box::new(move |[old, expected, new]| if old == int.extend(expected) { new } else { old })
            }
            _ => {
                let combine = combiner(operation)?;
                Box::new(move |[old, a, _]| combine(int, old, a))
            }
        };
        let values = vec![self.write(result)?];
        let operation = Operation::Atomic { operands, update, adds: operation == "add" };
        let element = if element.is_pair { Type::U32 } else { element };
        Ok(Access { operation, is_strong: true, ..self.load(values, element, address, space)? })
    }

    pub(super) fn convert_address(&mut self, opcode: &mut Opcode, operands: &[Operand]) -> Result {
        let window = window_of(opcode.take_as(Space::named));
        self.program.shares_generically |= window == SHARED_WINDOW;
        match (opcode.name, opcode.take("to")) {
            ("isspacep", _) => self.apply(operands, Type::U64, move |[address]| {
                let own = address >> WINDOW_BITS << WINDOW_BITS;
                u64::from(if window == 0 { own > PARAMETER_WINDOW } else { own == window })
            }),
            (_, true) => self.apply(operands, Type::U64, move |[address]| address.wrapping_sub(window)),
            (_, false) => self.apply(operands, Type::U64, move |[address]| address.wrapping_add(window)),
        }
    }
}

/// The operations on two integers that atomics and reductions over a warp have in common.
pub fn combiner(name: &str) -> Result<fn(Extender, u64, u64) -> u64> {
    Ok(match name {
        "add" => |_, a, b| a.wrapping_add(b),
        "min" => |int, a, b| if int.rank(a) < int.rank(b) { a } else { b },
        "max" => |int, a, b| if int.rank(a) > int.rank(b) { a } else { b },
        "and" => |_, a, b| a & b,
        "or" => |_, a, b| a | b,
        "xor" => |_, a, b| a ^ b,
        _ => return unknown(),
    })
}

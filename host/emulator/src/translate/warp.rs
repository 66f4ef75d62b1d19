//! Instructions in which threads wait for each other or trade values.

use super::{
    Opcode, Result, Translator,
    memory::combiner,
    operand::{exactly, members},
    unknown,
};
use crate::{
    program::{Action, Extender, Lanes, Register, Row, Tally, WARP, each, special},
    ptx::{Operand, Type},
};

/// A thread's result, from the values of all, its own lane and the lanes that take part.
type Collective = Box<dyn Fn(&Row, usize, Lanes) -> u64 + Send + Sync>;

impl Translator<'_> {
    pub(super) fn barrier(&mut self, opcode: &mut Opcode, operands: &[Operand]) -> Result {
        opcode.ignore(|modifier| matches!(modifier, "cta" | "aligned" | "sync"));
        let action = match (opcode.take_one(&["warp", "red"]), operands) {
            ("", [_]) => Action::Barrier(None),
            ("warp", [members]) => {
                Action::Together { members: self.read(members, Type::U32)?, exchange: None }
            }
            ("red", [result, _, predicate]) => {
                let conclude: fn(u32, u32) -> u64 = match opcode.take_one(&["popc", "and", "or"]) {
                    "popc" => |count, _| count.into(),
                    "and" => |count, all| (count == all).into(),
                    _ => |count, _| (count > 0).into(),
                };
                let (result, predicate) = (self.write(result)?, self.read(predicate, Type::PREDICATE)?);
                Action::Barrier(Some(Tally { predicate, result, conclude }))
            }
            _ => return Err("barriers for a part of a block are not emulated".into()),
        };
        self.emit(action);
        Ok(())
    }

    pub(super) fn exchange(&mut self, opcode: &mut Opcode, operands: &[Operand]) -> Result {
        let of = opcode.only_type()?;
        if opcode.name == "activemask" {
            let (result, []) = self.registers(operands, of)?;
            self.emit(Action::Compute(Box::new(move |rows, lanes| {
                rows[result].assign(&Row([lanes.into(); WARP]), lanes)
            })));
            return Ok(());
        }
        if !opcode.take("sync") {
            return unknown();
        }
        if opcode.name == "shfl" {
            return self.shuffle(opcode, operands);
        }
        let (result, [value, members]) = self.registers(operands, of)?;
        let int = Extender::new(of);
        let mode = opcode.take_one(&["all", "any", "uni", "ballot", "add", "min", "max", "and", "or", "xor"]);
        let mut each_thread = |function: Collective| {
            self.across(result, members, move |rows, lane, group| function(&rows[value], lane, group));
        };
        match (opcode.name, mode) {
            ("vote", "ballot") => each_thread(Box::new(|row, _, group| (row.truths() & group).into())),
            ("vote", "any") => each_thread(Box::new(|row, _, group| (row.truths() & group != 0).into())),
            ("vote", "all") => each_thread(Box::new(|row, _, group| (row.truths() & group == group).into())),
            ("vote", "uni") => {
                each_thread(Box::new(|row, _, group| [0, group].contains(&(row.truths() & group)).into()))
            }
            ("match", "any") => each_thread(Box::new(move |row, lane, group| {
                each(group)
                    .filter(|&other| int.rank(row.0[other]) == int.rank(row.0[lane]))
                    .map(|other| 1 << other)
                    .sum()
            })),
            ("redux", _) => {
                let combine = combiner(mode)?;
                each_thread(Box::new(move |row, _, group| {
                    each(group).map(|lane| row.0[lane]).reduce(|a, b| combine(int, a, b)).unwrap_or_default()
                }));
            }
            _ => return unknown(),
        }
        Ok(())
    }

    fn shuffle(&mut self, opcode: &mut Opcode, operands: &[Operand]) -> Result {
        const ABSENT: u64 = u64::MAX;
        let [results, sources @ ..] = exactly::<5>(operands)?;
        let mut registers = [0; 4];
        for (register, source) in registers.iter_mut().zip(sources) {
            *register = self.read(source, Type::U32)?;
        }
        let [value, distance, limits, named] = registers;
        let mode = opcode.take_one(&["up", "down", "bfly", "idx"]);
        let pick: fn(i64, i64, i64) -> i64 = match mode {
            "up" => |lane, distance, _| lane - distance,
            "down" => |lane, distance, _| lane + distance,
            "bfly" => |lane, distance, _| lane ^ distance,
            _ => |lane, distance, segment| lane & segment | distance & !segment,
        };
        let upwards = mode == "up";
        // The lane that each thread reads, or `ABSENT` if that lies outside its segment of the warp.
        let source = self.derive([special::LANE, distance, limits], move |[lane, distance, limits]| {
            let [lane, distance, clamp, segment] =
                [lane, distance, limits, limits >> 8].map(|field| (field & 31) as i64);
            let (picked, edge) = (pick(lane, distance, segment), lane & segment | clamp & !segment);
            let inside = if upwards { picked >= edge } else { picked <= edge };
            if inside { picked as u64 } else { ABSENT }
        });
        let results = members(results).iter().map(|result| self.write(result)).collect::<Result<Vec<_>>>()?;
        self.across(*results.first().ok_or("there is no result")?, named, move |rows, lane, group| {
            match rows[source].0[lane] {
                ABSENT => rows[value].0[lane],
                other if group >> (other % 32) & 1 == 1 => rows[value].0[other as usize % WARP],
                // What a thread that takes no part would give is undefined.
                _ => u64::MAX,
            }
        });
        if let Some(&found) = results.get(1) {
            self.compute(found, [source], |[source]| (source != ABSENT).into());
        }
        Ok(())
    }

    /// Once all `members` have come, sets `result` to `function(registers, lane, lanes that take part)`.
    fn across(
        &mut self,
        result: Register,
        members: Register,
        function: impl Fn(&[Row], usize, Lanes) -> u64 + Send + Sync + 'static,
    ) {
        let exchange = Box::new(move |rows: &mut [Row], lanes: Lanes| {
            let values = Row::from_fn(|lane| function(rows, lane, lanes & rows[members].0[lane] as Lanes));
            rows[result].assign(&values, lanes);
        });
        self.emit(Action::Together { members, exchange: Some(exchange) });
    }
}

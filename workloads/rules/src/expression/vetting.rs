//! Finds what is wrong with an expression whatever the outcome, so that it is refused before any work.

use cel::{
    IdedExpr,
    common::ast::{CallExpr, Expr, LiteralValue, operators as op},
};

use super::{functions, outputs};

const ROOTS: [&str; 14] = [
    "record",
    "item",
    "outputs",
    "id",
    "options",
    "wall_sec",
    "timings_sec",
    "usage",
    "attempt",
    "status",
    "worker",
    "devices",
    "started_at",
    "artifacts",
];
const ORDERINGS: [&str; 4] = [op::LESS, op::LESS_EQUALS, op::GREATER, op::GREATER_EQUALS];

pub fn vet<'a>(tree: &'a IdedExpr, locals: &mut Vec<&'a str>) -> Result<(), String> {
    match &tree.expr {
        Expr::Ident(name) if ROOTS.contains(&name.as_str()) || locals.contains(&name.as_str()) => Ok(()),
        Expr::Ident(name) => Err(format!(
            "there is no {name}; write record.{name} for a field of the record, or start with one of {}",
            ROOTS[1..].join(", ")
        )),
        Expr::Literal(LiteralValue::Null) => {
            Err("null breaks any rule; ask for a value with has(record.NAME)".into())
        }
        Expr::Literal(LiteralValue::Bytes(_)) | Expr::Map(_) | Expr::Struct(_) | Expr::Unspecified => {
            Err("bytes, maps and messages cannot be written in a rule".into())
        }
        Expr::Literal(_) => Ok(()),
        Expr::Select(select)
            if outputs::named(&select.operand).is_some() && !outputs::FACTS.contains(&&*select.field) =>
        {
            Err(format!("an output has no {}; it has {}", select.field, outputs::FACTS.join(", ")))
        }
        Expr::Select(select) if outputs::are_all(&select.operand) => {
            Err("name an output in brackets: outputs[\"NAME\"]".into())
        }
        Expr::Select(select) => vet(&select.operand, locals),
        Expr::List(list) => list.elements.iter().try_for_each(|element| vet(element, locals)),
        Expr::Call(call) => {
            vet_call(call)?;
            call.target
                .as_deref()
                .into_iter()
                .chain(&call.args)
                .try_for_each(|argument| vet(argument, locals))
        }
        Expr::Comprehension(it) => {
            vet(&it.iter_range, locals)?;
            locals.extend([it.iter_var.as_str(), it.accu_var.as_str()]);
            vet(&it.loop_step, locals)?;
            locals.truncate(locals.len() - 2);
            Ok(())
        }
    }
}

fn vet_call(CallExpr { func_name: name, target, args }: &CallExpr) -> Result<(), String> {
    let is_ordering =
        |tree: &IdedExpr| matches!(&tree.expr, Expr::Call(call) if ORDERINGS.contains(&&*call.func_name));
    if ORDERINGS.contains(&name.as_str()) && args.iter().any(is_ordering) {
        return Err("comparisons cannot be chained; write a < x && x < b".into());
    }
    if let ("matches", Some(Expr::Literal(LiteralValue::String(pattern)))) =
        (&**name, args.last().map(|it| &it.expr))
    {
        functions::pattern(pattern.inner())?;
    }
    let (count, is_operator) =
        (args.len() + usize::from(target.is_some()), !name.starts_with(char::is_alphabetic));
    match functions::NAMES.iter().find(|(known, _)| known == name) {
        Some((_, counts)) if counts.contains(&count) => Ok(()),
        Some(_) => Err(format!("{name} does not take {count} values")),
        None if is_operator => Ok(()),
        None => {
            let known = functions::NAMES.map(|(name, _)| name).join(", ");
            Err(format!("there is no function {name}; there are has, all, exists, filter, map, {known}"))
        }
    }
}

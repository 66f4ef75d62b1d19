//! Slurm's short forms for lists: `n[01-03],gpu7` for nodes, and `8(x3),4` for a number on each.

/// Far more nodes than any cluster has.
const LIMIT: usize = 1 << 20;

/// The names in `list`, in its order.
pub fn expand(list: &str) -> Result<Vec<String>, String> {
    let mut depth = 0;
    let patterns = list.trim().split(|c| {
        depth += i32::from(c == '[') - i32::from(c == ']');
        c == ',' && depth == 0
    });
    let mut names = Vec::new();
    for pattern in patterns {
        names.extend(expand_pattern(pattern, LIMIT - names.len())?);
    }
    Ok(names)
}

fn expand_pattern(pattern: &str, room: usize) -> Result<Vec<String>, String> {
    if pattern.is_empty() {
        return Err("a name is empty".into());
    }
    let (mut names, mut rest) = (vec![String::new()], pattern);
    while !rest.is_empty() {
        let (endings, after) = match rest.strip_prefix('[') {
            Some(inside) => {
                let (ranges, after) = inside.split_once(']').ok_or("a bracket is not closed")?;
                (numbers(ranges)?, after)
            }
            None => {
                let (text, after) = rest.split_at(rest.find('[').unwrap_or(rest.len()));
                if let Some(odd) = text.chars().find(|&c| !(c.is_ascii_alphanumeric() || "-_.:".contains(c)))
                {
                    return Err(format!("{odd:?} cannot be part of a name"));
                }
                (vec![text.to_owned()], after)
            }
        };
        if names.len().saturating_mul(endings.len()) > room {
            return Err(too_many());
        }
        names = names.iter().flat_map(|name| endings.iter().map(move |end| format!("{name}{end}"))).collect();
        rest = after;
    }
    Ok(names)
}

/// The numbers in `08-10,12`, each as wide as the start of its range.
fn numbers(ranges: &str) -> Result<Vec<String>, String> {
    let mut numbers = Vec::new();
    for range in ranges.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let bounds = number(first).zip(number(last)).filter(|(from, to)| from <= to);
        let (from, to) = bounds.ok_or_else(|| format!("{range:?} is not a range of numbers"))?;
        if to - from >= LIMIT - numbers.len() {
            return Err(too_many());
        }
        numbers.extend((from..=to).map(|number| format!("{number:00$}", first.len())));
    }
    Ok(numbers)
}

/// One number for each node.
pub fn counts(list: &str) -> Result<Vec<usize>, String> {
    let mut counts = Vec::new();
    for run in list.trim().split(',') {
        let (count, times) = run.strip_suffix(')').and_then(|run| run.split_once("(x")).unwrap_or((run, "1"));
        let parsed = number(count).zip(number(times)).filter(|&(_, times)| times <= LIMIT - counts.len());
        let (count, times) = parsed.ok_or_else(|| format!("{run:?} is neither N nor N(xM)"))?;
        counts.extend(std::iter::repeat_n(count, times));
    }
    Ok(counts)
}

fn number(digits: &str) -> Option<usize> {
    digits.parse().ok().filter(|_| digits.len() <= 20 && digits.bytes().all(|byte| byte.is_ascii_digit()))
}

fn too_many() -> String {
    format!("it names more than {LIMIT} nodes")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn host_lists_give_exact_names() {
        for (list, names) in [
            ("n1", "n1"),
            ("b04-[09-10]", "b04-09 b04-10"),
            ("a,b[001,003],c", "a b001 b003 c"),
            ("r[0-1]_b[0-1]", "r0_b0 r0_b1 r1_b0 r1_b1"),
            ("n[9-11].ib,x", "n9.ib n10.ib n11.ib x"),
        ] {
            assert_eq!(expand(list).unwrap().join(" "), names);
        }
    }

    #[test]
    fn broken_host_lists_are_errors() {
        let huge = ["n[1-99999999999]", "a[1-2000]b[1-2000]"];
        for list in
            ["n[1-", "n1]", "", "a,,b", "n[]", "n[3-1]", "n[a-b]", "n[[1]]", "a b"].iter().chain(&huge)
        {
            assert!(expand(list).is_err(), "{list}");
        }
    }

    #[test]
    fn counts_are_repeated_as_they_say() {
        assert_eq!(counts("8(x3),4"), Ok(vec![8, 8, 8, 4]));
        assert!(["", "8(x", "8(x99999999999)", "-1"].into_iter().all(|list| counts(list).is_err()));
    }

    proptest! {
        #![proptest_config(crate::seeded_cases(512))]

        #[test]
        fn no_text_gives_a_name_that_is_still_a_pattern(list in r"[n0-9,\[\]é-]{0,9}") {
            for name in expand(&list).unwrap_or_default() {
                prop_assert!(!name.is_empty() && !name.contains(['[', ']', ',']));
            }
        }
    }
}

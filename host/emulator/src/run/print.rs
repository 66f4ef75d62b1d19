//! A kernel's `printf`.

use std::io::{self, Write};

use super::memory::Memory;
use crate::fault::Result;

pub fn text_at(memory: &mut Memory, thread: usize, address: u64) -> Result<String> {
    let bytes =
        (address..).map(|address| memory.peek(thread, address)).take_while(|byte| !matches!(byte, Ok(0)));
    Ok(String::from_utf8_lossy(&bytes.collect::<Result<Vec<u8>>>()?).into_owned())
}

/// The values lie one after another from `arguments`, each aligned to its size. Widths and flags are ignored.
pub fn print(memory: &mut Memory, thread: usize, format: u64, mut arguments: u64) -> Result<()> {
    let format = text_at(memory, thread, format)?;
    let (mut rest, mut printed) = (&*format, String::new());
    while let Some((before, after)) = rest.split_once('%')
        && let Some(end) = after.find(|letter| "%cdiuxXopsfFeEgGaA".contains(letter))
    {
        let (options, letter) = (&after[..end], after.as_bytes()[end]);
        let size = match letter {
            b'%' => 0,
            b'c' | b'd' | b'i' | b'u' | b'x' | b'X' | b'o' if !options.contains(['l', 'z']) => 4,
            _ => 8,
        };
        let start = arguments.next_multiple_of(size.max(1));
        arguments = start + size;
        let bits = (start..arguments)
            .rev()
            .try_fold(0, |bits, at| memory.peek(thread, at).map(|byte| bits << 8 | u64::from(byte)))?;
        let digits = options
            .split_once('.')
            .and_then(|(_, digits)| digits.trim_end_matches('l').parse().ok())
            .unwrap_or(6);
        printed += before;
        printed += &match letter {
            b'%' => "%".to_owned(),
            b'c' => char::from(bits as u8).to_string(),
            b'd' | b'i' if size == 4 => (bits as i32).to_string(),
            b'd' | b'i' => (bits as i64).to_string(),
            b'u' => bits.to_string(),
            b'x' | b'X' | b'p' => format!("{bits:x}"),
            b'o' => format!("{bits:o}"),
            b's' => text_at(memory, thread, bits)?,
            b'f' | b'F' => format!("{:.digits$}", f64::from_bits(bits)),
            b'e' | b'E' => format!("{:.digits$e}", f64::from_bits(bits)),
            _ => f64::from_bits(bits).to_string(),
        };
        rest = &after[end + 1..];
    }
    // A kernel cannot tell whether its text was printed.
    let _ = write!(io::stdout(), "{printed}{rest}").and_then(|()| io::stdout().flush());
    Ok(())
}

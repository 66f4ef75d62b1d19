//! The tokens and passwords of a command. They are kept apart from it, and a mark stands for each.

use memchr::memmem;
use serde::{Deserialize, Serialize};

use super::Program;

/// A shorter one is not looked for in what a program writes, where it could be any word.
const LEAST_SOUGHT: usize = 6;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Secrets {
    secrets: Vec<String>,
}

impl Secrets {
    pub fn is_empty(&self) -> bool {
        self.secrets.is_empty()
    }

    /// Gives the mark that stands for `secret`.
    pub fn add(&mut self, secret: &str) -> String {
        mark(self.secrets.iter().position(|known| known == secret).unwrap_or_else(|| {
            self.secrets.push(secret.to_owned());
            self.secrets.len() - 1
        }))
    }

    /// `program` as it was typed.
    pub fn reveal(&self, program: &Program) -> Program {
        let reveal = |word: &String| {
            self.secrets
                .iter()
                .enumerate()
                .fold(word.clone(), |word, (at, secret)| word.replace(&mark(at), secret))
        };
        Program { command: program.command.iter().map(reveal).collect(), ..program.clone() }
    }

    fn sought(&self) -> impl Iterator<Item = (usize, &[u8])> {
        self.secrets
            .iter()
            .map(String::as_bytes)
            .enumerate()
            .filter(|(_, secret)| secret.len() >= LEAST_SOUGHT)
    }

    pub fn is_in(&self, bytes: &[u8]) -> bool {
        self.sought().any(|(_, secret)| memmem::find(bytes, secret).is_some())
    }

    pub fn mask(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.mask_bytes(text.as_bytes())).into_owned()
    }

    pub fn mask_bytes(&self, bytes: &[u8]) -> Vec<u8> {
        self.sought().fold(bytes.to_vec(), |bytes, (at, secret)| {
            let (mut masked, mut done) = (Vec::new(), 0);
            for start in memmem::find_iter(&bytes, secret) {
                masked.extend(&bytes[done..start]);
                masked.extend(mark(at).bytes());
                done = start + secret.len();
            }
            masked.extend(&bytes[done..]);
            masked
        })
    }

    /// How many of the last `bytes` could be the start of a secret.
    pub fn begun_at_end_of(&self, bytes: &[u8]) -> usize {
        let begun = |secret: &[u8]| (1..secret.len()).rfind(|&length| bytes.ends_with(&secret[..length]));
        self.sought().filter_map(|(_, secret)| begun(secret)).max().unwrap_or(0)
    }
}

fn mark(at: usize) -> String {
    format!("@secret-{}@", at + 1)
}

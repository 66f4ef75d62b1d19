//! Finds the secrets in a command.

use std::path::Path;

use super::{names, syntax, template::Template};
use crate::model::Secrets;

/// How the tokens of some services begin.
const PREFIXES: [&str; 6] = ["hf_", "sk-", "ghp_", "github_pat_", "glpat-", "xoxb-"];

/// Replaces each secret in `words` by a mark, and gives them.
pub fn conceal(words: &mut [String]) -> Secrets {
    let mut secrets = Secrets::default();
    for at in 0..words.len() {
        let flag = at.checked_sub(1).map_or("", |before| &words[before]);
        let mut found = secrets_in(flag, &words[at], 0);
        found.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        for secret in found {
            if words[at].contains(&secret) {
                words[at] = words[at].replace(&secret, &secrets.add(&secret));
            }
        }
    }
    secrets
}

/// `word` may be a value, a `NAME=value`, a header, an address, or a script with any of those in it.
fn secrets_in(flag: &str, word: &str, depth: u32) -> Vec<String> {
    let is_flag = flag.starts_with('-') && !flag.contains('=');
    let is_whole = (is_flag && names::is_secret(flag) && !word.starts_with('-'))
        || flag.eq_ignore_ascii_case("bearer")
        || (flag.ends_with(':') && names::is_secret(flag))
        || (word.len() >= 24
            && PREFIXES.iter().any(|prefix| word.starts_with(prefix))
            && !word.contains(['.', '/', ' ']));
    let is_name = |name: &str| !name.contains(char::is_whitespace) && names::is_secret(name);
    let assigned = word.split_once('=').filter(|(name, _)| is_name(name) && !name.contains("://"));
    let mut found = Vec::new();
    if is_whole {
        found.push(word.to_owned());
    } else if let Some((_, value)) = assigned.filter(|(name, _)| name.starts_with('-') || !word.contains(' '))
    {
        found.push(value.to_owned());
    } else if word.contains([' ', '\n', '(']) && depth < 3 {
        for command in syntax::parse(word).commands {
            let texts = Vec::from_iter(command.words.iter().map(|word| word.text.trim_end_matches(',')));
            for (at, text) in texts.iter().enumerate() {
                found.extend(secrets_in(
                    at.checked_sub(1).map_or("", |before| texts[before]),
                    text,
                    depth + 1,
                ));
            }
        }
    } else if let Some((_, address)) = word.split_once("://") {
        let login = address.split('/').next().and_then(|host| host.rsplit_once('@')?.0.split_once(':'));
        let fields = address.split(['?', '&']).skip(1).filter_map(|field| field.split_once('='));
        found.extend(
            login
                .into_iter()
                .chain(fields.filter(|(name, _)| is_name(name)))
                .map(|(_, value)| value.to_owned()),
        );
    }
    found.retain(|value| is_literal(value));
    found
}

/// As opposed to a switch, a file, a placeholder or a variable.
fn is_literal(value: &str) -> bool {
    let is_switch = ["", "0", "1", "true", "false", "none"].contains(&&*value.to_lowercase());
    let is_variable = value.strip_prefix('$').is_some_and(|name| {
        name.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || "_{}".contains(c))
    });
    let is_reference = is_variable || value.contains("environ") || value.contains("getenv");
    !is_switch
        && !is_reference
        && !Path::new(value).exists()
        && Template::parse(value).sources().next().is_none()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Program;

    #[test]
    fn a_secret_is_taken_out_wherever_it_stands_and_comes_back_whole() {
        for command in [
            "fit --token S3CRET x",
            "fit '--api-key=a S3CRET'",
            "env HF_TOKEN=S3CRET fit",
            "sh -c 'PGPASSWORD=S3CRET psql; fit --password \"a S3CRET\" | wc'",
            "curl -H 'Authorization: Bearer S3CRET' -H 'X-Api-Key: S3CRET'",
            "fit postgres://me:S3CRET@db/x 'https://x/y?a=1&token=S3CRET'",
            "python -c 'login(token=\"S3CRET\", x=1)'",
        ] {
            let typed = shlex::split(command).unwrap();
            let mut concealed = typed.clone();
            let secrets = conceal(&mut concealed);
            assert!(!concealed.concat().contains("S3CRET"), "{concealed:?}");
            assert_eq!(secrets.reveal(&Program { command: concealed, ..Program::default() }).command, typed);
        }
    }

    #[test]
    fn what_is_no_secret_stays() {
        let command =
            "fit --max-tokens 100 --token {token} --use-auth-token true --token --x 'a --token \"$TOKEN\"'";
        assert!(conceal(&mut shlex::split(command).unwrap()).is_empty());
    }
}

//! Finds the secrets in a command.

use std::path::Path;

use tallyho_core::model::Secrets;

use super::{names, syntax, template::Template};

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
    let is_flag = flag.starts_with('-') && !flag.contains('=') && !word.starts_with('-');
    let is_whole = ((is_flag || flag.ends_with(':')) && names::is_secret(flag, word))
        || flag.eq_ignore_ascii_case("bearer")
        || (word.len() >= 24
            && PREFIXES.iter().any(|prefix| word.starts_with(prefix))
            && !word.contains(['.', '/', ' ']));
    let is_named =
        |(name, value): &(&str, &str)| !name.contains([' ', '\n', '/']) && names::is_secret(name, value);
    let assigned = word.split_once('=').filter(|(name, _)| name.starts_with('-') || !word.contains(' '));
    let mut found = Vec::new();
    if is_whole {
        found.push(word.to_owned());
    } else if let Some((_, value)) = assigned.filter(is_named) {
        found.push(value.to_owned());
    } else if let Some((flag, value)) = assigned.filter(|(name, _)| name.starts_with('-') && depth < 3) {
        found = secrets_in(flag, value, depth + 1);
    } else if word.to_lowercase().starts_with("authorization:") {
        found.extend(word.rsplit([' ', ':']).next().map(String::from));
    } else if let Ok(serde_json::Value::Object(settings)) = serde_json::from_str(word) {
        let texts = settings.iter().filter_map(|(name, value)| Some((name.as_str(), value.as_str()?)));
        found.extend(texts.filter(is_named).map(|(_, value)| value.to_owned()));
    } else if word.contains([' ', '\n', '(']) && depth < 3 {
        for command in syntax::parse(word).commands {
            let texts = Vec::from_iter(command.words.iter().map(|word| word.text.trim_end_matches(',')));
            for (before, text) in std::iter::once(&"").chain(&texts).zip(&texts) {
                found.extend(secrets_in(before, text, depth + 1));
            }
        }
    } else if let Some((_, address)) = word.split_once("://") {
        let login = address.split('/').next().and_then(|host| Some(host.rsplit_once('@')?.0));
        let password = login.and_then(|login| Some(login.split_once(':')?.1));
        let fields = address.split(['?', '&']).skip(1).filter_map(|field| field.split_once('='));
        found.extend(password.or(login.filter(|login| names::looks_random(login))).map(String::from));
        found.extend(fields.filter(is_named).map(|(_, value)| value.to_owned()));
    } else if let Some((_, password)) = word.split_once(':').filter(|_| flag == "-u" || flag == "--user") {
        found.extend(names::looks_random(password).then(|| password.to_owned()));
    }
    found.retain(|value| is_literal(value));
    found
}

/// Adds the tokens in this process's environment, so that they are masked in what a program prints too.
pub fn with_environment(mut secrets: Secrets) -> Secrets {
    for (name, value) in std::env::vars_os() {
        let (name, value) = (name.to_string_lossy(), value.to_string_lossy());
        if names::is_secret(&name, &value) && names::looks_random(&value) {
            secrets.add(&value);
        }
    }
    secrets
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
    use tallyho_core::model::Program;

    #[test]
    fn a_secret_is_taken_out_wherever_it_stands_and_comes_back_whole() {
        for command in [
            "fit --token S3CRET x",
            "fit '--api-key=a S3CRET'",
            "env HF_TOKEN=S3CRET fit",
            "sh -c 'PGPASSWORD=S3CRET psql; fit --password \"a S3CRET\" | wc'",
            "curl -H 'Authorization: Bearer S3CRET' -H 'X-Api-Key: S3CRET'",
            "fit postgres://me:S3CRET@db/x 'https://x/y?a=1&token=S3CRET'",
            "curl -H 'Authorization: Basic S3CRET' -u me:S3CRET0123456789 https://S3CRET0123456789@x/y",
            "fit --env=HF_TOKEN=S3CRET --db-pwd S3CRET --key S3CRET0123456789 --cfg '{\"api_key\":\"S3CRET\"}'",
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
        let command = "fit --trigger-token person --key name --max-tokens 100 --token {token} --use-auth-token true --token --x 'a --token \"$TOKEN\"'";
        assert!(conceal(&mut shlex::split(command).unwrap()).is_empty());
    }
}

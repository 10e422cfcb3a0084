//! Credentials in what a job printed. A verdict gets pasted into chats and tickets.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Captures, Regex};

/// Stands where text was taken out.
pub const MASK: &str = "***";

/// In each, the first group that matches is the secret.
const PATTERNS: [&str; 11] = [
    // A URL's password or lone token, and its query, where signatures go under any name.
    r#"://[^\s/:@]*:([^\s/@]+@[^\s"'<>]*|[^\s/]+)@|://([^\s/:@]{16,})@"#,
    r#"://[^\s?"'<>]+\?([^\s"'<>]*=[^\s"'<>]+)"#,
    r#"(?i:with url: )[^\s?]*\?([^\s"'<>]+)"#,
    r"(?i:\b(?:bearer|basic)) +([\w.~+/=-]*[0-9=][\w.~+/=-]{7,}|[\w.~+/=-]{20,})",
    r#"(?i:passw(?:or)?d|passphrase|[_-]pass|[_-]pwd|\bpwd|secret|(?:api|access|secret|private|account)[_-]?key|(?:auth|access|api|hf|hub|session)[_-]token)["']? ?[=:] ?(?:"([^"]+)"|'([^']+)'|([^\s"',;&]+))"#,
    r#"(?:--[\w-]*(?:password|passwd|token|secret|api-key|api_key)|sshpass -p)(?:["'], ["']|[ =])([^\s"',-][^\s"']*)"#,
    r#"(?: -u| --user) [\w.@-]+:([^\s"']+)"#,
    concat!(
        r"\b((?:hf|gh[pousr]|github_pat|wandb_v1|[sr]k_live|npm)_[\w]*[A-Z0-9][\w]{12,}",
        r"|(?:sk|glpat|nvapi|pypi|xox[abprs])-[\w-]{16,}|(?:AKIA|ASIA)[A-Z0-9]{16}|AIza[\w-]{30,}",
        r"|eyJ[\w-]{8,}\.[\w.-]{8,})",
    ),
    r"hooks\.slack\.com/(?:services|workflows|triggers)/([\w/]+)|/api/webhooks/([\w/-]+)",
    r#"\b(?:mysql|mariadb)[\w-]*(?: [^\s]+)*? -p([^\s"']+)"#,
    r"PRIVATE KEY-----((?s:.)[^-]+)",
];
/// These words also come before what is no secret, as in `unexpected token: EOF`.
const MAYBE: &str = r#"(?i:token|key|secret|password|credentials?|signature|\bsig|cookie|\bauth(?:orization)?)(?: is| provided)?["']?[ =:]+["']?([\w.~+/%=-]{8,})"#;
/// Every pattern has one of these. Few messages do, and the patterns take time to compile.
const HINTS: &str = ":// url: bearer basic pass pwd secret key token credential sig cookie auth -u hooks mysql mariadb \
    hf_ ghp_ gho_ ghu_ ghs_ ghr_ github_pat_ wandb_v1_ k_live_ npm_ sk- glpat- nvapi- pypi- xox akia asia aiza eyj";

fn compiled(pattern: &str) -> Regex {
    // Unicode's classes would make that several times longer.
    let ascii = pattern.replace(r"\w", "0-9A-Za-z_").replace(r"\b", r"(?-u:\b)");
    Regex::new(&ascii).expect("a valid pattern")
}

/// Words and identifiers have few digits, and few capitals in their midst.
fn looks_random(text: &str) -> bool {
    let count = |test: fn(&u8) -> bool| text.bytes().filter(test).count();
    let kind = |byte: &u8| (byte.is_ascii_digit(), byte.is_ascii_uppercase());
    let pairs =
        text.as_bytes().windows(2).filter(|pair| pair.iter().all(u8::is_ascii_alphanumeric));
    let changes = pairs.filter(|pair| kind(&pair[0]) != kind(&pair[1])).count();
    let has_digits = count(u8::is_ascii_digit) > 0 && count(u8::is_ascii_alphabetic) > 0;
    let is_mixed =
        if has_digits { 5 * changes >= text.len() } else { changes > 8.max(text.len() * 2 / 5) };
    is_mixed && !text.starts_with("0x")
}

fn masked(pattern: &Regex, text: &str, is_secret: impl Fn(&str) -> bool) -> String {
    let replace = |found: &Captures<'_>| {
        let whole = found.get_match();
        match found.iter().skip(1).flatten().next().filter(|it| is_secret(it.as_str())) {
            Some(secret) => {
                [&text[whole.start()..secret.start()], MASK, &text[secret.end()..whole.end()]]
                    .concat()
            }
            None => whole.as_str().to_owned(),
        }
    };
    pattern.replace_all(text, replace).into_owned()
}

/// Masks those of known shapes. Call it before a text is shortened, which could spoil the shape.
pub fn without_credentials(text: &str) -> Cow<'_, str> {
    static SURE: LazyLock<[Regex; PATTERNS.len()]> = LazyLock::new(|| PATTERNS.map(compiled));
    static UNSURE: LazyLock<Regex> = LazyLock::new(|| compiled(MAYBE));
    let lower = text.to_ascii_lowercase();
    if !HINTS.split(' ').any(|hint| lower.contains(hint)) {
        return text.into();
    }
    let is_set =
        |value: &str| !["None", "null", "False", "True"].contains(&value.trim_end_matches(')'));
    let mut left = text.to_owned();
    for pattern in &*SURE {
        left = masked(pattern, &left, is_set);
    }
    left = masked(&UNSURE, &left, looks_random);
    if left == text { text.into() } else { left.into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_masked_and_their_surroundings_stay() {
        let random = "Zq81xT0vLm42Rk9pWs7YbN35";
        for (said, secret) in [
            ("postgres://ada:{}@db:5432/x refused", "p@ss!word"),
            ("postgres://ada:{}@db refused", "p@ss/w0rd#x"),
            ("POST https://hooks.slack.com/services/{} failed", "T01/B02/abc"),
            ("mysql -h db -p{} failed", "hunter2"),
            ("clone https://{}@example.org/r.git", random),
            ("403 for https://b.example/k?{} (retry)", "X-Amz-Signature=ab12&x=1"),
            ("Max retries exceeded with url: /m.bin?{} (Caused by", "Expires=1&Policy=abc"),
            ("Authorization: Bearer {}", random),
            ("DB_PASSWORD={} is wrong", "sunflower"),
            ("{'password': '{}', 'port': 1}", "two words"),
            ("AWS_SECRET_ACCESS_KEY={}", "wJal/K7MD+bPxR"),
            ("Command '['tool', '--hf-token', '{}']' failed", "abcdef"),
            ("tool --password {} --n 4", "hunter2"),
            ("curl -u ada:{} failed", "hunter2"),
            ("Incorrect API key provided: {}", random),
            ("token {} has expired", "9f86d081884c7d659a2feaa0c55ad015"),
            ("rejected {}", &format!("hf_{random}")),
            ("rejected {}", &format!("sk-proj-{random}")),
            ("rejected {}", &format!("eyJ{random}.{random}.{random}")),
            ("-----BEGIN PRIVATE KEY-----{}-----END", "\nMIIE\nvQIB\n"),
        ] {
            assert_eq!(without_credentials(&said.replace("{}", secret)), said.replace("{}", MASK));
        }
    }

    #[test]
    fn talk_of_tokens_and_keys_stays() {
        for said in [
            "max_tokens=4096 exceeds the limit, pad_token=None, use_auth_token=None",
            "Unexpected token: EndOfFile; pass --max-tokens 12",
            "Missing key model.layers.10.self_attn.q_proj.weight in hf_hub_download",
            "KeyError: 'input_ids'; password authentication failed",
            "see https://example.org/docs/stable/notes.html#env, or tcp://n1:29500",
            "killed by signal 9 in std::basic_string<char>",
        ] {
            assert_eq!(without_credentials(said), said);
        }
    }
}

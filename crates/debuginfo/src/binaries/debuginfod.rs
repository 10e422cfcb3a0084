//! A debuginfod client that shares its cache with gdb and elfutils.

use std::env;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use wavetrap_binary::{Bytes, Elf};

use super::{Memo, hex};
use crate::build_id;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
const DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(600);

pub struct Debuginfod {
    /// Each with why it failed, after which it is not asked again.
    servers: Vec<(String, OnceLock<String>)>,
    cache: PathBuf,
    answer_timeout: Duration,
    answers: Memo<(String, &'static str), Result<Option<PathBuf>, String>>,
}

impl Debuginfod {
    /// `urls` are separated by spaces. `None` if there are none.
    pub fn new(urls: &str, cache: PathBuf) -> Option<Self> {
        // The list may also hold signature policies, such as `ima:enforcing`.
        let urls = urls.split_whitespace().filter(|url| url.starts_with("http"));
        let servers: Vec<_> =
            urls.map(|url| (url.trim_end_matches('/').to_owned(), OnceLock::new())).collect();
        let answers = Memo::default();
        (!servers.is_empty()).then(|| Self {
            servers,
            cache,
            answer_timeout: ANSWER_TIMEOUT,
            answers,
        })
    }

    /// `None` unless `DEBUGINFOD_URLS` names a server.
    pub fn from_environment() -> Option<Self> {
        let path = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let caches = || path("XDG_CACHE_HOME").or_else(|| Some(path("HOME")?.join(".cache")));
        let cache =
            path("DEBUGINFOD_CACHE_PATH").or_else(|| Some(caches()?.join("debuginfod_client")));
        let mut client = Self::new(&env::var("DEBUGINFOD_URLS").ok()?, cache?)?;
        let seconds = env::var("DEBUGINFOD_TIMEOUT").ok().and_then(|text| text.parse::<u32>().ok());
        if let Some(seconds @ 1..) = seconds {
            client.answer_timeout = Duration::from_secs(seconds.into());
        }
        Some(client)
    }

    /// The cached copy of a build's `debuginfo` or `executable`. `None` if no server has it.
    pub(super) fn fetch(&self, id: &[u8], kind: &'static str) -> Result<Option<PathBuf>, String> {
        self.answers.get_or((hex(id), kind), || {
            let path = self.cache.join(hex(id)).join(kind);
            if has_build_id(&path, id) {
                return Ok(Some(path));
            }
            for (server, failure) in self.servers.iter().filter(|server| server.1.get().is_none()) {
                match self.download(&format!("{server}/buildid/{}/{kind}", hex(id)), id, &path) {
                    Ok(true) => return Ok(Some(path)),
                    Ok(false) => {}
                    Err(cause) => _ = failure.set(cause.to_string()),
                }
            }
            let failed = self.servers.iter().find_map(|(server, why)| Some((server, why.get()?)));
            failed.map_or(Ok(None), |(server, why)| {
                // What comes before an `@` is a password.
                let server = server.rsplit('@').next().unwrap_or(server);
                Err(format!(
                    "debuginfod at {server} failed: {why}; check DEBUGINFOD_URLS, or unset it"
                ))
            })
        })
    }

    fn download(
        &self,
        url: &str,
        id: &[u8],
        path: &Path,
    ) -> Result<bool, Box<dyn std::error::Error>> {
        // rustls frowns on ring for lacking post-quantum key exchange. The alternative would be the
        // slowest part of every user's build.
        #[allow(deprecated)]
        let tls = ureq::tls::TlsConfig::builder()
            .root_certs(ureq::tls::RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(rustls::crypto::ring::default_provider().into());
        let settings = ureq::Agent::config_builder()
            .tls_config(tls.build())
            .timeout_resolve(Some(CONNECT_TIMEOUT))
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_recv_response(Some(self.answer_timeout))
            .timeout_recv_body(Some(DOWNLOAD_TIMEOUT));
        // A proxy's loopback is not ours.
        let host = url.parse::<ureq::http::Uri>()?.host().map(str::to_owned);
        let is_local = matches!(host.as_deref(), Some("localhost" | "127.0.0.1" | "[::1]"));
        let settings = if is_local { settings.proxy(None) } else { settings };
        let response = match settings.build().new_agent().get(url).call() {
            Err(ureq::Error::StatusCode(404)) => return Ok(false),
            outcome => outcome?,
        };
        let folder = path.parent().unwrap_or(&self.cache);
        std::fs::create_dir_all(folder)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        std::io::copy(&mut response.into_body().into_reader(), &mut file)?;
        if !has_build_id(file.path(), id) {
            return Err("it sent a file with another build id".into());
        }
        file.persist(path)?;
        Ok(true)
    }
}

fn has_build_id(path: &Path, id: &[u8]) -> bool {
    let elf = Bytes::map(path).ok().and_then(|bytes| Elf::parse(bytes).ok());
    elf.is_some_and(|elf| build_id(&elf) == Some(id))
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::net::TcpListener;

    use super::*;

    /// ureq panics if it is given no cryptography.
    #[test]
    fn https_begins_a_handshake() {
        const HANDSHAKE: u8 = 22;
        let (server, cache) =
            (TcpListener::bind("127.0.0.1:0").unwrap(), tempfile::tempdir().unwrap());
        let url = format!("https://{}", server.local_addr().unwrap());
        let first = std::thread::spawn(move || {
            let mut byte = [0];
            server.accept().unwrap().0.read_exact(&mut byte).map(|()| byte[0]).unwrap()
        });
        let client = Debuginfod::new(&url, cache.path().into()).unwrap();
        assert!(client.download(&url, &[1], &cache.path().join("file")).is_err());
        assert_eq!(first.join().unwrap(), HANDSHAKE);
    }
}

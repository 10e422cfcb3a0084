//! `--html` and `--redact`, for the commands that answer with a listing.

use std::fs;
use std::path::{Path, PathBuf};

use wavetrap_report::{Listing, Names};

use crate::{IsRuntime, SourceFiles};

#[derive(clap::Args)]
pub struct PageOptions {
    /// Also write the answer as one self-contained web page
    #[arg(long, value_name = "FILE", global = true)]
    pub html: Option<PathBuf>,

    /// Leave source text, folders, and user and host names out of the page
    #[arg(long, requires = "html", global = true)]
    pub redact: bool,
}

/// Source files beside the listing's subject may be shown.
pub fn render(mut listing: Listing, redact: bool, is_runtime: IsRuntime) -> String {
    let subject = [PathBuf::from(&listing.subject)];
    let sources = SourceFiles::new(&[], &subject, &[], is_runtime);
    if !redact {
        return wavetrap_report::listing(&listing, &sources);
    }
    let redacted = own_names(&subject).redact_listing(&mut listing, &sources);
    wavetrap_report::listing(&listing, &redacted)
}

/// This user and this machine, and the owners of the evidence.
pub fn own_names(evidence: &[impl AsRef<Path>]) -> Names {
    use std::os::unix::fs::MetadataExt;
    let owners = evidence.iter().filter_map(|path| Some(path.as_ref().metadata().ok()?.uid()));
    let owners: Vec<String> = owners.map(|uid| uid.to_string()).collect();
    let accounts = fs::read_to_string("/etc/passwd").unwrap_or_default();
    let owners = accounts.lines().filter_map(|account| {
        let [name, _, uid, ..] = account.split(':').collect::<Vec<_>>()[..] else { return None };
        owners.iter().any(|owner| owner == uid).then(|| name.to_owned())
    });
    let users = ["USER", "LOGNAME", "SUDO_USER"].into_iter().flat_map(std::env::var);
    let host = fs::read_to_string("/proc/sys/kernel/hostname");
    let hosts = host.into_iter().map(|host| host.trim().to_owned()).collect();
    Names { users: users.chain(owners).collect(), hosts }
}

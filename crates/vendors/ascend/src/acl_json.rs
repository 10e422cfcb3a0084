//! The file that a program gives to `aclInit`. With an older CANN, only it can turn dumps on.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use serde_json::{Map, Value};
use wavetrap_vendor::check::{Check, Node, Status};

const NAME: &str = "acl_json";
pub const SCENE: &str = "aic_err_detail_dump";
const LARGEST: u64 = 1 << 20;
/// Each replaces torch_npu's own files, in the releases that read it.
pub const VARIABLES: [&str; 2] = ["TORCH_ACL_INIT_CONFIG_PATH", "ACL_CONFIG_JSON_PATH"];
/// torch_npu takes the second where it sets its device lazily.
const TORCH_FILES: [&str; 2] = ["acl.json", "acl_default.json"];
/// Prints the package's folder without importing it, which would take a device.
const FIND_TORCH_NPU: &str = "import importlib.util as u, sys; del sys.path[0]; \
    s = u.find_spec('torch_npu'); print(s.submodule_search_locations[0] if s else '')";

/// The files that the user made for a job started here.
pub fn of_user(node: &Node) -> Vec<PathBuf> {
    let named = VARIABLES.iter().filter_map(|name| node.variable(name));
    let here = Some(node.folder.join("acl.json")).filter(|path| path.is_file());
    named.map(|path| node.folder.join(path)).chain(here).collect()
}

/// The files that a job started here would use: its own, and torch_npu's.
pub fn find(node: &Node) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    if node.variable(VARIABLES[0]).is_none() {
        let package = torch_npu(node);
        let files = package.iter().flat_map(|package| TORCH_FILES.map(|name| package.join(name)));
        paths.extend(files.filter(|path| path.is_file()));
    }
    paths.extend(of_user(node));
    let mut seen = std::collections::HashSet::new();
    paths.retain(|path| seen.insert(path.canonicalize().unwrap_or_else(|_| path.clone())));
    paths
}

fn torch_npu(node: &Node) -> Option<PathBuf> {
    let python = node.program("python3").or_else(|| node.program("python"))?;
    let output = std::process::Command::new(python).args(["-c", FIND_TORCH_NPU]).output().ok()?;
    let folder = String::from_utf8(output.stdout).ok()?;
    folder.lines().last().filter(|folder| !folder.is_empty()).map(PathBuf::from)
}

fn read(path: &Path) -> Result<(Vec<u8>, Map<String, Value>), String> {
    let unreadable = |error: io::Error| format!("cannot be read: {error}");
    if !path.metadata().map_err(unreadable)?.is_file() {
        return Err("is not a file".into());
    }
    let mut bytes = Vec::new();
    File::open(path).and_then(|it| it.take(LARGEST).read_to_end(&mut bytes)).map_err(unreadable)?;
    let text = bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&bytes).trim_ascii();
    // An empty file has no settings to lose.
    let settings = match serde_json::from_slice(if text.is_empty() { b"{}" } else { text }) {
        _ if bytes.len() as u64 == LARGEST => return Err("is too large for an acl.json".into()),
        Ok(Value::Object(settings)) => settings,
        Ok(_) => return Err("is not a JSON object".into()),
        Err(error) => return Err(format!("is not valid JSON: {error}")),
    };
    if settings.get("dump").is_some_and(|dump| !dump.is_object()) {
        return Err("has a `dump` that is not an object".into());
    }
    Ok((bytes, settings))
}

fn dump_setting<'a>(settings: &'a Map<String, Value>, key: &str) -> Option<&'a str> {
    settings.get("dump")?.get(key)?.as_str()
}

pub fn dump_setting_in(path: &Path, key: &str) -> Option<String> {
    dump_setting(&read(path).ok()?.1, key).map(str::to_owned)
}

/// The file's text with exception dumps on, into `folder` unless it names one.
pub fn with_dumps(path: &Path, folder: &Path) -> Option<String> {
    let (_, mut settings) = read(path).ok()?;
    let folder = dump_setting(&settings, "dump_path").or(folder.to_str())?.to_owned();
    let dump = settings.entry("dump").or_insert_with(|| Map::new().into());
    dump["dump_scene"] = SCENE.into();
    dump["dump_path"] = folder.into();
    Some(format!("{:#}\n", Value::Object(settings)))
}

pub fn check(path: &Path) -> Check {
    let shown = path.display();
    let check = match read(path) {
        Err(cause) => Check::problem(NAME, format!("{shown} {cause}"), "correct it, or its path"),
        Ok((_, settings)) if dump_setting(&settings, "dump_scene") == Some(SCENE) => {
            let folder = dump_setting(&settings, "dump_path").unwrap_or("the job's folder");
            Check::ok(NAME, format!("{shown} turns exception dumps on, into {folder}"))
        }
        Ok(_) => Check::note(
            NAME,
            format!("{shown} asks for no exception dump, and an older CANN ignores our variables"),
            "if `wavetrap run --invasive-dumps` leaves no dump: wavetrap doctor --enable-acl-dump DIR",
        ),
    };
    check.of_file(path)
}

pub fn check_node(node: &Node, named: &[PathBuf]) -> Vec<Check> {
    let paths = if named.is_empty() { find(node) } else { named.to_vec() };
    let has_cann = ["ASCEND_HOME_PATH", "ASCEND_TOOLKIT_HOME"].map(|name| node.variable(name));
    let has_cann = has_cann != [None; 2] || node.path("/dev/davinci_manager").exists();
    if paths.is_empty() && has_cann {
        let summary = "no acl.json was found, and an older CANN dumps only if that file says so";
        return vec![Check::note(NAME, summary, "name the one that aclInit gets with --acl-json")];
    }
    paths.iter().map(|path| check(path)).collect()
}

/// Edits the `named` files, or else those that are found. Fails with every problem, a line each.
pub fn enable_on_node(node: &Node, named: &[PathBuf], folder: &Path) -> Result<Vec<Check>, String> {
    let paths = if named.is_empty() { find(node) } else { named.to_vec() };
    if paths.is_empty() {
        let cause = "no acl.json was found here or in torch_npu";
        return Err(format!("{cause}; name the one that aclInit gets with --acl-json"));
    }
    let folder: PathBuf = node.folder.join(folder).components().collect();
    std::fs::create_dir_all(&folder).map_err(|error| {
        format!("{}: cannot be made: {error}; name another folder", folder.display())
    })?;
    let checks = enable_dumps(&paths, &folder)?;
    if checks.iter().all(|check| check.status != Status::Problem) {
        return Ok(checks);
    }
    let line = |check: &Check| format!("{}; {}", check.summary, check.fix.as_deref().unwrap_or(""));
    Err(checks.iter().map(line).collect::<Vec<_>>().join("\n"))
}

/// Merges the dump keys into every file, or into none if one cannot be understood.
pub fn enable_dumps(paths: &[PathBuf], folder: &Path) -> Result<Vec<Check>, String> {
    let folder = folder.to_str().ok_or("the dumps' folder is not UTF-8; choose another")?;
    let read = |path: &PathBuf| {
        read(path).map_err(|cause| format!("{}: it {cause}; nothing was changed", path.display()))
    };
    let files = paths.iter().map(read).collect::<Result<Vec<_>, _>>()?;
    let merge = |(path, (old, mut settings)): (&PathBuf, (Vec<u8>, Map<String, Value>))| {
        let keys = [("dump_scene", SCENE), ("dump_path", folder)];
        if keys.iter().all(|(key, value)| dump_setting(&settings, key) == Some(value)) {
            return check(path);
        }
        let dump = settings.entry("dump").or_insert_with(|| Map::new().into());
        keys.into_iter().for_each(|(key, value)| dump[key] = value.into());
        let shown = path.display();
        let check = match replace(path, &old, &format!("{:#}\n", Value::Object(settings))) {
            Ok(backup) => Check::note(
                NAME,
                format!("{shown} now turns exception dumps on, into {folder}"),
                format!("live msDebug needs them off: to undo, restore {}", backup.display()),
            ),
            Err(error) => Check::problem(
                NAME,
                format!("{shown} was not changed: {error}"),
                "run this as its owner, or merge into a copy and give the program that",
            ),
        };
        check.of_file(path)
    };
    Ok(paths.iter().zip(files).map(merge).collect())
}

/// Returns the backup, which never takes an earlier one's place. The file is replaced in one step:
/// a rank that starts meanwhile sees it whole, and a package cache's hard link keeps its content.
fn replace(path: &Path, old: &[u8], new: &str) -> io::Result<PathBuf> {
    let path = path.canonicalize()?;
    let original = path.metadata()?;
    let write = |ending: String, content: &[u8]| {
        let beside = path.with_added_extension(ending);
        let mut file = File::create_new(&beside)?;
        let written = file.set_permissions(original.permissions()).and_then(|()| {
            use std::os::unix::fs::{MetadataExt, fchown};
            fchown(&file, Some(original.uid()), Some(original.gid())).ok();
            file.write_all(content).and_then(|()| file.sync_all())
        });
        written.inspect_err(|_| drop(fs::remove_file(&beside))).map(|()| beside)
    };
    let endings = std::iter::once("bak".to_owned()).chain((1..1000).map(|n| format!("bak{n}")));
    let backup = endings
        .map(|ending| write(ending, old))
        .find(|it| !it.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::AlreadyExists))
        .unwrap_or_else(|| Err(io::Error::other("it has too many backups")))?;
    let fresh = write(format!("new{}", std::process::id()), new.as_bytes())?;
    fs::rename(&fresh, &path).inspect_err(|_| drop(fs::remove_file(&fresh))).map(|()| backup)
}

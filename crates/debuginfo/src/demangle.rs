//! From the linker's names to the programmer's: C++, Rust and Fortran.

use cpp_demangle::DemangleOptions;
use wavetrap_model::{Frame, Kernel};

/// What compilers append, after a dot, to copies and parts of a function.
const CLONE_SUFFIXES: [&str; 14] = [
    "kd",
    "cold",
    "part",
    "isra",
    "constprop",
    "clone",
    "llvm",
    "lto_priv",
    "localalias",
    "__uniq",
    "specialized",
    "intern",
    "static",
    "anon",
];

/// Substitutions let a short symbol expand exponentially.
const LONGEST_NAME: usize = 1 << 16;

/// The qualified name, without a parameter list or return type. A plain name stays as it is.
pub fn demangle(symbol: &str) -> String {
    let name = display(symbol, DemangleOptions::new().no_params().no_return_type());
    if name.contains('(') { without_enclosing_parameters(&name) } else { name }
}

/// A lambda's name holds the whole signature of the function around it: `sum(int) const::{...}`.
fn without_enclosing_parameters(name: &str) -> String {
    let (mut short, mut opened) = (String::new(), Vec::new());
    for (at, letter) in name.char_indices() {
        if letter == '(' {
            opened.push(short.len());
        }
        short.push(letter);
        let rest = name[at + letter.len_utf8()..].trim_start_matches(" const");
        if letter == ')'
            && let Some(start) = opened.pop()
            && rest.starts_with("::")
            && !short.ends_with("(anonymous namespace)")
            && !short.ends_with("operator()")
        {
            short.truncate(start);
        }
    }
    short.replace(" const::", "::").trim_end_matches(" const").to_owned()
}

/// As [`demangle`], with the parameter types where the symbol holds them: `scale(float*, int)`.
pub fn demangle_with_parameters(symbol: &str) -> String {
    display(symbol, DemangleOptions::new().no_return_type())
}

pub fn kernel(symbol: &str) -> Kernel {
    Kernel { symbol: symbol.to_owned(), name: demangle(symbol) }
}

/// A frame of which only the symbol is known.
pub fn frame_of_symbol(symbol: &str) -> Frame {
    let function = demangle(symbol);
    let symbol = (function != symbol).then(|| symbol.to_owned());
    Frame { function: Some(function), symbol, ..Frame::default() }
}

/// The name, if the symbol is one that holds the scopes of a C++ or Rust function.
pub(crate) fn qualified_name(symbol: &str) -> Option<String> {
    let name = (symbol.starts_with("_Z") || symbol.starts_with("_R")).then(|| demangle(symbol))?;
    (!symbol.starts_with(&name)).then_some(name)
}

/// Whether a symbol is a Fortran program's, which compilers name alike whatever it is called.
pub(crate) fn is_fortran_program(symbol: &str) -> bool {
    matches!(symbol, "MAIN__" | "MAIN_" | "_QQmain")
}

fn display(symbol: &str, options: DemangleOptions) -> String {
    let bare = undecorated(symbol);
    // An outlined OpenMP region is not the function that it came from, so its suffix stays.
    let (stem, region) = bare.split_at(bare.find("._omp_fn.").unwrap_or(bare.len()));
    let name = rust(stem).or_else(|| cpp(stem, options)).or_else(|| fortran(stem));
    name.map_or_else(|| bare.to_owned(), |name| name + region)
}

fn undecorated(symbol: &str) -> &str {
    let mut name = symbol.split('@').next().filter(|name| !name.is_empty()).unwrap_or(symbol);
    if let Some((stem, suffix)) = name.rsplit_once('$')
        && !stem.is_empty()
        && (suffix == "local" || suffix.parse::<u32>().is_ok())
    {
        name = stem;
    }
    let is_clone = |&(dot, _): &(usize, &str)| {
        let mut words = name[dot + 1..].split('.');
        let is_known = |word: &str| CLONE_SUFFIXES.contains(&word);
        let is_serial = |word: &str| word.bytes().all(|byte| byte.is_ascii_hexdigit());
        dot > 0
            && words.next().is_some_and(is_known)
            && words.all(|word| is_known(word) || is_serial(word))
    };
    name.match_indices('.').find(is_clone).map_or(name, |(dot, _)| &name[..dot])
}

fn rust(symbol: &str) -> Option<String> {
    // Rust's older scheme is valid C++ mangling too: only the final hash tells them apart.
    let hash = symbol.len().checked_sub(20).and_then(|start| symbol.get(start..));
    let is_legacy = hash.is_some_and(|hash| hash.starts_with("17h") && hash.ends_with('E'));
    if !is_legacy && !symbol.starts_with("_R") {
        return None;
    }
    Some(format!("{:#}", rustc_demangle::try_demangle(symbol).ok()?))
}

fn cpp(symbol: &str, options: DemangleOptions) -> Option<String> {
    struct Bounded(String);
    impl std::fmt::Write for Bounded {
        fn write_str(&mut self, text: &str) -> std::fmt::Result {
            self.0.push_str(text);
            if self.0.len() > LONGEST_NAME { Err(std::fmt::Error) } else { Ok(()) }
        }
    }
    // Without the prefix, a C function called `f` would be read as the type `float`.
    symbol.strip_prefix("_Z")?;
    let (parsed, rest) = cpp_demangle::Symbol::with_tail(symbol.as_bytes()).ok()?;
    if rest.first().is_some_and(|byte| *byte != b'.') {
        return None;
    }
    let mut name = Bounded(String::new());
    parsed.structured_demangle(&mut name, &options).ok()?;
    // An empty parameter pack leaves its comma behind.
    Some(name.0.replace(", >", ">"))
}

fn fortran(symbol: &str) -> Option<String> {
    let gfortran = || symbol.strip_prefix("__")?.split_once("_MOD_");
    let intel = || symbol.strip_suffix('_')?.split_once("_mp_");
    let flang = || symbol.strip_prefix("_QM")?.split_once('P');
    let (module, procedure) = gfortran().or_else(intel).or_else(flang)?;
    let is_name = |name: &str| name.starts_with(|first: char| first.is_ascii_lowercase());
    (is_name(module) && !procedure.is_empty()).then(|| format!("{module}::{procedure}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_lose_their_decoration() {
        for (symbol, name) in [
            ("f", "f"),
            ("_Z6gatherPfPKii.kd", "gather"),
            ("_ZN2ns5scaleIfEEvPT_i", "ns::scale<float>"),
            ("_ZN2ns4stepEi.isra.0.cold", "ns::step"),
            ("_ZNK4Grid2atEi", "Grid::at"),
            ("_ZZNK4Grid3sumEiENKUliE_clEi", "Grid::sum::{lambda(int)#1}::operator()"),
            ("_ZN12_GLOBAL__N_14stepEi", "(anonymous namespace)::step"),
            ("_Z4stepi._omp_fn.0", "step._omp_fn.0"),
            ("add_0_mix_aiv$local", "add_0_mix_aiv"),
            ("parent$1", "parent"),
            ("memcpy@@GLIBC_2.14", "memcpy"),
            ("solve.constprop.0", "solve"),
            ("layout.static.run", "layout.static.run"),
            ("__grid_MOD_halo", "grid::halo"),
            ("grid_mp_halo_", "grid::halo"),
            ("_QMgridPhalo", "grid::halo"),
            ("_ZN4core9panicking5panic17h0123456789abcdefE", "core::panicking::panic"),
            ("_RNvCs1234_5crate4main", "crate::main"),
            ("_Zbroken", "_Zbroken"),
        ] {
            assert_eq!(demangle(symbol), name);
        }
        assert_eq!(demangle_with_parameters("_Z5scalePfi.kd"), "scale(float*, int)");
    }
}

//! Places, as the releases of compute-sanitizer and cuda-memcheck have spelled them.

use wavetrap_debuginfo::frame_of_symbol;
use wavetrap_logs::gdb::function_name;
use wavetrap_logs::sanitizers::set_place;
use wavetrap_logs::{hex, pattern, text_of};
use wavetrap_model::{Frame, base_name};

/// `f(int)+0x100 in a.cu:3`, `0x570 in a.cu:3:f(int)`, or `a.cu:3:f(int) [0x570]`.
pub fn device(text: &str) -> Frame {
    let text = pattern!(r"^\[clone .*?\] | \[[0-9,]+ hazards?\]$").replace_all(text, "");
    let (offset, rest) =
        if let Some(old) = pattern!(r"^0x([0-9a-f]+)(?: in (.*))?$").captures(&text) {
            (hex(&old[1]), text_of(&old, 2).unwrap_or_default().to_owned())
        } else if let Some(new) =
            pattern!(r"^(.*?)(?:[+:]| ?\[)0x([0-9a-f]+)\]?( in .*)?$").captures(&text)
        {
            (hex(&new[2]), format!("{}{}", &new[1], text_of(&new, 3).unwrap_or_default()))
        } else {
            (None, text.to_string())
        };
    Frame { function_offset: offset, ..named(&rest) }
}

/// `f [0xad] in app`, `f in a.cu:3 [0xad]`, `a.cu:3:f [0xad]`, or `lib.so (f + 0x2c) [0xad]`.
pub fn host(text: &str) -> Frame {
    let Some(found) = pattern!(r"^(.*?) ?\[0x([0-9a-f]+)\](?: in (.+))?$").captures(text) else {
        return named(text);
    };
    let oldest = pattern!(r"^(\S*/[^\s:]*|\S+\.so[.0-9]*)(?: \((.+) \+ 0x([0-9a-f]+)\))?$");
    let frame = match oldest.captures(&found[1]).filter(|_| found.get(3).is_none()) {
        Some(oldest) => Frame {
            module: Some(oldest[1].to_owned()),
            function_offset: text_of(&oldest, 3).and_then(hex),
            ..named(text_of(&oldest, 2).unwrap_or_default())
        },
        None => Frame { module: text_of(&found, 3).map(str::to_owned), ..named(&found[1]) },
    };
    Frame { offset: hex(&found[2]), ..frame }
}

/// `f(int)`, `f(int) in a.cu:3` or `a.cu:3:f(int)`.
fn named(text: &str) -> Frame {
    let place_first = pattern!(r"^([^(<]+?:[0-9]+):(.*)$").captures(text);
    let (function, place) = match (text.rsplit_once(" in "), &place_first) {
        (_, Some(found)) => (&found[2], Some(&found[1])),
        (Some((function, place)), None) => (function, Some(place)),
        (None, None) => (text, None),
    };
    let mut frame = match function.trim() {
        "" => Frame::default(),
        name if name.starts_with("NVIDIA ") => Frame::named(name),
        name => frame_of_symbol(&function_name(name)),
    };
    place.into_iter().for_each(|place| set_place(&mut frame, place));
    frame
}

/// Whether a frame on the host is CUDA's. Its runtime is usually linked into the program.
pub fn is_runtime(frame: &Frame) -> bool {
    let is_library = |module: &str| {
        pattern!(r"^lib(?:cuda|cudart|cublas(?:Lt)?|cudnn\w*|cufft|curand|cusolver|cusparse|nvidia-[\w-]+|nvoptix|sanitizer-\w+)\.so")
            .is_match(base_name(module))
    };
    let is_call = |name: &str| {
        name.starts_with("__device_stub__")
            || (frame.file.is_none()
                && pattern!(r"^(?:__cuda|libcudart_static|cudart::|NVIDIA )|^cuda(?:Malloc|Free|Mem|Launch|Device|Stream|Event|Host|Get|Set|Peek|Graph|Ipc|Pointer)").is_match(name))
    };
    let may_be = |name: &&str| name.contains("cuda") || name.starts_with(['_', 'N']);
    frame.module.as_deref().is_some_and(is_library)
        || frame.function.as_deref().filter(may_be).is_some_and(is_call)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_release_gives_the_same_place() {
        for text in [
            "0x00000e98 in /src/k.cu:25:scale(int*, int)",
            "scale(int *, int)+0xe98 in /src/k.cu:25",
            "[clone outer(int *)] scale()+0xe98 in k.cu:25",
            "void scale(int *)+0xe98 in k.cu:25 [1,024 hazards]",
            "/src/k.cu:25:scale(int *) [0xe98]",
        ] {
            let frame = device(text);
            assert_eq!(
                (&*frame.to_string(), frame.function_offset),
                ("scale k.cu:25", Some(0xe98)),
                "{text}"
            );
        }
        for (text, shown) in [
            ("/lib/libcuda.so.1 (cuLaunchKernel + 0x2cd) [0xad]", "cuLaunchKernel (libcuda.so.1)"),
            ("./run [0xad]", "?? (run)"),
            ("/src/a.cu:3:step(int) [0xad]", "step a.cu:3"),
            ("step(int) in /src/a.cu:3 [0xad]", "step a.cu:3"),
            ("step(int) [0xad] in app", "step (app)"),
            ("[0xad]", "??"),
        ] {
            assert_eq!(
                (&*host(text).to_string(), host(text).offset),
                (shown, Some(0xad)),
                "{text}"
            );
        }
    }
}

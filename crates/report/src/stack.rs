//! A call stack as aligned rows, with the runtime's frames folded away.

use wavetrap_model::{Frame, base_name, counted};

use crate::{Style, Surroundings};

const MOST_ROWS: usize = 8;

enum Row {
    Frame([String; 4]),
    Gap(String),
}

/// `users_line` is marked, and never folded.
pub fn rows(
    frames: &[Frame],
    users_line: Option<&Frame>,
    style: Style,
    around: &dyn Surroundings,
) -> Vec<String> {
    let marked = users_line.and_then(|line| frames.iter().position(|frame| frame == line));
    let shown = chosen(frames, marked, style, around);
    let mut rows = Vec::new();
    let mut next = 0;
    for index in shown.into_iter().chain([frames.len()]) {
        let skipped = &frames[next..index];
        let is_runtime = skipped.iter().all(|frame| around.is_runtime_frame(frame));
        // The runtime's start-up code below main says nothing.
        if !(skipped.is_empty() || is_runtime && index == frames.len()) {
            let noun = if is_runtime { "library frame" } else { "more frame" };
            rows.push(Row::Gap(format!("... {}", counted(skipped.len() as u64, noun))));
        }
        rows.extend(frames.get(index).map(|frame| {
            let is_marked = Some(index) == marked && index > 0 && !around.is_runtime_frame(frame);
            Row::Frame(cells(frame, is_marked, style, around))
        }));
        next = index + 1;
    }
    let width = |column: usize| {
        let cells = rows.iter().filter_map(|row| {
            if let Row::Frame(cells) = row { Some(&cells[column]) } else { None }
        });
        cells.map(|cell| cell.chars().count()).max().unwrap_or(0)
    };
    let widths = [width(0), width(1), width(2)];
    let line = |row: &Row| match row {
        Row::Gap(text) => style.dim(text),
        Row::Frame([function, place, text, remark]) => {
            let [a, b, c] = widths;
            let text = if c == 0 { String::new() } else { format!("{text:c$}  ") };
            format!("{function:a$}  {place:b$}  {text}{}", style.dim(remark)).trim_end().to_owned()
        }
    };
    rows.iter().map(line).collect()
}

/// The innermost frame with a name, the library call that the user made, and the user's frames.
fn chosen(
    frames: &[Frame],
    marked: Option<usize>,
    style: Style,
    around: &dyn Surroundings,
) -> Vec<usize> {
    let all = 0..frames.len();
    if style.full {
        return all.collect();
    }
    let users: Vec<usize> =
        all.clone().filter(|index| !around.is_runtime_frame(&frames[*index])).collect();
    let Some(&first_user) = users.first() else {
        return all
            .filter(|index| *index == 0 || frames[*index].function.is_some())
            .take(MOST_ROWS)
            .collect();
    };
    let named = |index: &usize| frames[*index].function.is_some();
    let library = [(0..first_user).find(named), (0..first_user).rfind(named)];
    let mut shown: Vec<usize> = library.into_iter().flatten().chain(marked).collect();
    // Deep recursion would fill the screen with one frame.
    let differs = |index: &&usize| {
        **index < 2 || frames[**index - 2..**index].iter().any(|inner| *inner != frames[**index])
    };
    shown.extend(users.iter().filter(differs).take(MOST_ROWS - shown.len()));
    shown.sort_unstable();
    shown.dedup();
    shown
}

fn cells(frame: &Frame, is_marked: bool, style: Style, around: &dyn Surroundings) -> [String; 4] {
    let mut function = style.fit(frame.function.as_deref().unwrap_or("??"), 48);
    if let (None, Some(offset), Some(_)) = (frame.line, frame.function_offset, &frame.function) {
        function += &format!("+{offset:#x}");
    }
    let remarks =
        [(frame.inlined, "inlined"), (frame.inferred, "inferred"), (is_marked, "<- your code")];
    let remarks: Vec<&str> =
        remarks.into_iter().filter_map(|(holds, word)| holds.then_some(word)).collect();
    let text = around.source_text(frame).map_or(String::new(), |text| style.fit(&text, 60));
    [function, style.fit(&place(frame, style), 48), text, remarks.join(", ")]
}

/// The source line, or else the module, with the offset if there is no name either.
pub fn place(frame: &Frame, style: Style) -> String {
    match (&frame.file, &frame.module, frame.offset.filter(|_| frame.function.is_none())) {
        (Some(file), ..) if style.full => {
            frame.line.map_or(file.clone(), |line| format!("{file}:{line}"))
        }
        (Some(_), ..) => frame.short_place().unwrap_or_default(),
        (None, Some(module), Some(offset)) => format!("{}+{offset:#x}", base_name(module)),
        (None, Some(module), None) => base_name(module).to_owned(),
        (None, None, _) => frame.pc.map_or(String::new(), |pc| format!("{pc:#x}")),
    }
}

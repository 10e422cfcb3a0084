//! The differences between two runs, side by side.

use wavetrap_model::{Comparison, Difference, counted, thousands};

use super::markup::{Markup, markup};

pub fn title(comparisons: &[Comparison]) -> String {
    let differing = comparisons.iter().filter(|it| it.different > 0).count() as u64;
    match (comparisons, differing) {
        ([only], 1) => format!("{} and {} differ", only.left, only.right),
        (_, 0) if comparisons.iter().all(|it| it.compared == 0) => "nothing was compared".into(),
        (_, 0) => "no difference found".into(),
        _ => format!("differences in {differing} of {} comparisons", comparisons.len()),
    }
}

pub fn table(comparison: &Comparison) -> Markup {
    let Comparison { left, right, compared, different, within_tolerance, rows } = comparison;
    let mut tally = format!(
        "{} of {} {}",
        thousands(*different),
        counted(*compared, "value"),
        if *different == 1 { "differs" } else { "differ" }
    );
    if *within_tolerance > 0 {
        tally += &format!(", not counting {} within tolerance", thousands(*within_tolerance));
    }
    if (rows.len() as u64) < *different && !rows.is_empty() {
        tally += &format!("; the first {} shown", thousands(rows.len() as u64));
    }
    let has_ranks = rows.iter().any(|row| row.ranks != [None; 2]);
    let row = |row: &Difference| {
        let side = |rank: Option<u32>, text: &str, other: &str| {
            let rank = rank.map(|rank| rank.to_string());
            let rank = has_ranks.then(|| markup!(r#"<td class="dim">{}</td>"#, rank));
            markup!("{}<td>{}</td>", rank, marked(text, other))
        };
        markup!(
            "<tr><th scope=\"row\">{}</th>{}{}</tr>\n",
            row.index,
            side(row.ranks[0], &row.left, &row.right),
            side(row.ranks[1], &row.right, &row.left)
        )
    };
    let rank = has_ranks.then(|| markup!("<th>rank</th>"));
    let table = (!rows.is_empty()).then(|| {
        markup!(
            r#"<div class="scroll" tabindex="0"><table class="sides"><thead><tr><th>index</th>{}<th>{}</th>{}<th>{}</th></tr></thead><tbody>{}</tbody></table></div>"#,
            rank,
            left,
            rank,
            right,
            rows.iter().map(row).collect::<Markup>()
        )
    });
    markup!("<h3><code>{}</code> and <code>{}</code></h3><p>{}.</p>{}", left, right, tally, table)
}

/// Marked from the first character that differs, which for numbers shows how close they are.
fn marked(text: &str, other: &str) -> Markup {
    let equal = text.chars().zip(other.chars()).take_while(|(one, other)| one == other);
    let (head, tail) = text.split_at(equal.map(|(one, _)| one.len_utf8()).sum());
    markup!("{}<mark>{}</mark>", head, tail)
}

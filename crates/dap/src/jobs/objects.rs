//! gdb's variable objects. One has the same name in the gdb of each rank of a class.

use wavetrap_debugger::Result;
use wavetrap_debugger::live::{Live, classes};
use wavetrap_vendor::mi::{Value, quoted};

use super::{Audience, NEVER};
use crate::subject::{MOST_ROWS, Variable};

/// In one row. The rest are under it.
const MOST_VALUES: usize = 4;

/// What each rank said of one variable object.
pub type Answers = Vec<(usize, std::result::Result<Value, String>)>;

pub fn ask(live: &mut Live, audience: &Audience, command: &str) -> Answers {
    let processes = audience.processes();
    let answers = live.jobs.ask(&processes, command, &NEVER);
    processes.into_iter().zip(answers.into_iter().map(|it| it.map(|it| it.fields))).collect()
}

/// The first that is no refusal, with its process.
pub fn first(answers: &Answers) -> Result<(usize, &Value)> {
    let found = answers.iter().find_map(|(process, it)| Some((*process, it.as_ref().ok()?)));
    let why = answers.iter().find_map(|(_, answer)| answer.clone().err());
    found.ok_or_else(|| why.unwrap_or_default().into())
}

/// Each distinct value, with the ranks that have it.
pub fn values(live: &Live, answers: &Answers) -> Vec<(String, String)> {
    let text = |answer: &std::result::Result<Value, String>| match answer {
        // gdb gives no reason.
        Ok(fields) => {
            fields.text("value").filter(|it| !it.is_empty()).unwrap_or("<unreadable>").to_owned()
        }
        Err(why) => format!("<{why}>"),
    };
    let distinct = classes(answers.iter().map(|(process, answer)| (*process, text(answer))));
    distinct.into_iter().map(|(processes, text)| (live.label(&processes), text)).collect()
}

pub fn folded(values: &[(String, String)]) -> String {
    if let [(_, only)] = values {
        return only.clone();
    }
    let shown = values.iter().take(MOST_VALUES).map(|(ranks, value)| format!("{ranks}: {value}"));
    let more =
        (values.len() > MOST_VALUES).then(|| format!("and {} more", values.len() - MOST_VALUES));
    shown.chain(more).collect::<Vec<_>>().join("; ")
}

pub fn child_count(object: &Value) -> u64 {
    object.text("numchild").and_then(|count| count.parse().ok()).unwrap_or(0)
}

/// An expression that means a variable object.
pub fn path(live: &mut Live, audience: &Audience, name: &str) -> Result<String> {
    let answers = ask(live, audience, &format!("-var-info-path-expression {}", quoted(name)));
    let path = first(&answers)?.1.text("path_expr").unwrap_or_default();
    // gdb writes it as C, whatever it reads it as.
    let about = ask(live, &audience.first(), &format!("-var-info-expression {}", quoted(name)));
    let is_fortran = first(&about).is_ok_and(|(_, it)| it.text("lang") == Some("Fortran"));
    Ok(if is_fortran { path.replace(").", ")%") } else { path.to_owned() })
}

/// Each child that any rank has, with what it is called.
pub fn list(
    live: &mut Live,
    audience: &Audience,
    name: &str,
    from: u64,
    to: u64,
) -> Result<Vec<(String, Answers)>> {
    let lists = ask(
        live,
        audience,
        &format!("-var-list-children --all-values {} {from} {to}", quoted(name)),
    );
    first(&lists)?;
    let lists: Vec<(usize, Vec<&Value>)> = (lists.iter())
        .map(|(process, it)| (*process, it.iter().flat_map(|it| it.list("children")).collect()))
        .collect();
    let longest = lists.iter().map(|(_, list)| list).max_by_key(|list| list.len());
    let mut children = Vec::new();
    for (position, child) in longest.into_iter().flatten().enumerate() {
        let (name, shown) = (child.text("name"), child.text("exp").unwrap_or_default());
        // gdb puts a level of these between a C++ class and its members.
        if child.text("type").is_none() && ["public", "protected", "private"].contains(&shown) {
            children.extend(list(live, audience, name.unwrap_or_default(), 0, MOST_ROWS)?);
            continue;
        }
        let own = |list: &[&Value]| {
            let same = list.get(position).filter(|it| it.text("name") == name);
            same.map(|it| Value::clone(it)).ok_or("absent".to_owned())
        };
        children
            .push((shown.to_owned(), lists.iter().map(|(it, list)| (*it, own(list))).collect()));
    }
    Ok(children)
}

pub fn registers(live: &mut Live, audience: &Audience) -> Result<Vec<Variable>> {
    let names = ask(live, audience, "-data-list-register-names");
    let names: Vec<&Value> = first(&names)?.1.list("register-names").collect();
    let values = ask(live, audience, "-data-list-register-values --skip-unavailable x");
    let row = |register: &Value| match names.get(register.text("number")?.parse::<usize>().ok()?)? {
        Value::Text(name) if !name.is_empty() => {
            Some(Variable::plain(name, register.text("value")?))
        }
        _ => None,
    };
    Ok(first(&values)?.1.list("register-values").filter_map(row).collect())
}

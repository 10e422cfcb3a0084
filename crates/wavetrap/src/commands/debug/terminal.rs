//! Line editing, on a thread of its own so that a job's news is printed while the user thinks.

use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, Sender};

use rustyline::error::ReadlineError;
use rustyline::history::DefaultHistory;
use rustyline::{CompletionType, Config, Editor, ExternalPrinter};

pub enum Input {
    Line(Result<String, ReadlineError>),
    /// The text before the cursor, and where its completions go.
    Tab(String, Sender<(usize, Vec<String>)>),
}

pub struct Terminal {
    /// A prompt, and whether its answer belongs in the history.
    prompts: Sender<(String, bool)>,
    pub inputs: Receiver<Input>,
    /// Prints above the line that is being edited. A dumb terminal has none.
    pub printer: Option<Box<dyn ExternalPrinter>>,
}

impl Terminal {
    pub fn open() -> Result<Self, ReadlineError> {
        let config = Config::builder().completion_type(CompletionType::List).build();
        let mut editor: Editor<Completion, DefaultHistory> = Editor::with_config(config)?;
        let ((prompts, asked), (sender, inputs)) =
            (mpsc::channel::<(String, bool)>(), mpsc::channel());
        editor.set_helper(Some(Completion(sender.clone())));
        let printer = editor.create_external_printer().ok().map(|it| Box::new(it) as _);
        // History is a convenience: a home that cannot be written must not get in the way.
        let history = history_file();
        history.iter().for_each(|path| drop(editor.load_history(path)));
        std::thread::spawn(move || {
            for (prompt, is_kept) in asked {
                let line = editor.readline(&prompt);
                if let (Ok(line), true) = (&line, is_kept) {
                    editor.add_history_entry(line).ok();
                    history.iter().for_each(|path| drop(editor.append_history(path)));
                }
                sender.send(Input::Line(line)).ok();
            }
        });
        Ok(Self { prompts, inputs, printer })
    }

    /// The line arrives among [`Self::inputs`].
    pub fn ask(&self, prompt: String, is_kept: bool) {
        self.prompts.send((prompt, is_kept)).ok();
    }
}

fn history_file() -> Option<PathBuf> {
    let folder = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let state = folder("XDG_STATE_HOME")
        .or_else(|| Some(folder("HOME")?.join(".local/state")))?
        .join("wavetrap");
    std::fs::create_dir_all(&state).ok().map(|()| state.join("history"))
}

struct Completion(Sender<Input>);

impl rustyline::completion::Completer for Completion {
    type Candidate = String;

    fn complete(
        &self,
        line: &str,
        cursor: usize,
        _: &rustyline::Context<'_>,
    ) -> rustyline::Result<(usize, Vec<String>)> {
        let (sender, answer) = mpsc::channel();
        self.0.send(Input::Tab(line[..cursor].to_owned(), sender)).ok();
        let (start, words) = answer.recv().unwrap_or_default();
        Ok((start, words.iter().map(|word| wavetrap_report::printable(word)).collect()))
    }
}

impl rustyline::hint::Hinter for Completion {
    type Hint = String;
}

impl rustyline::highlight::Highlighter for Completion {}
impl rustyline::validate::Validator for Completion {}
impl rustyline::Helper for Completion {}

//! `sandbox-run approve`.

use super::WhichRun;
use crate::cli::output::{Colour, note, print, say};
use crate::error::{Context, Result};
use crate::report::EXIT_REFUSED;
use crate::session::control::messages::{Pending, Request};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    which: WhichRun,
    /// Grant every open request for this run, without asking
    #[arg(short, long)]
    yes: bool,
}

#[derive(PartialEq)]
enum Choice {
    Once,
    Always,
    No,
}

pub fn run(arguments: &Arguments) -> Result<u8> {
    let handle = arguments.which.find()?;
    let mut all = handle.pending()?;
    all.retain(|pending| pending.is_open || !arguments.yes);
    if all.is_empty() {
        note(format!("run {} has no open request{}", handle.run.id, if arguments.yes { "" } else { " or refusal" }));
    }
    let mut status = 0;
    for pending in all {
        // An earlier answer may have settled it.
        if handle.pending()?.iter().all(|now| now.change != pending.change) {
            continue;
        }
        print(describe(&pending))?;
        let Some(choice) = (if arguments.yes { Some(Choice::Once) } else { choose()? }) else {
            note("the rest is left open, since the input has ended; --yes grants the open requests");
            break;
        };
        let answered = match choice {
            Choice::No => handle.connect()?.call(&Request::Decline(pending.number), &[]).map(|_| Vec::new()),
            choice => handle.update(pending.change, choice == Choice::Always, Some(pending.number)),
        };
        match answered {
            Ok(notes) => notes.iter().for_each(note),
            Err(error) => {
                say(error);
                status = EXIT_REFUSED;
            }
        }
    }
    Ok(status)
}

fn describe(Pending { change, why, is_open, .. }: &Pending) -> String {
    let (word, colour) = if *is_open { ("asks for", Colour::Yellow) } else { ("was refused", Colour::Red) };
    format!("The command {} {}\n  {}\n", colour.paint(word), Colour::Bold.paint(change.flags()), why)
}

/// Unset at the end of the input.
fn choose() -> Result<Option<Choice>> {
    loop {
        print("  Grant it [o]nce for this run, [a]lways in this workspace, or [n]o? ")?;
        let mut line = String::new();
        if std::io::stdin().read_line(&mut line).context("cannot read the answer")? == 0 {
            return print("\n").map(|()| None);
        }
        return Ok(Some(match line.trim().to_lowercase().as_str() {
            "o" | "once" | "y" | "yes" => Choice::Once,
            "a" | "always" => Choice::Always,
            "n" | "no" => Choice::No,
            _ => continue,
        }));
    }
}

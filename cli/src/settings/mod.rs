//! Settings: the command line, then the environment, then files.
//!
//! The command line's definition is the only list of them. The option `--worker-ports` of `node`
//! is also the variable `TELEWARP_NODE_WORKER_PORTS`, and the key `worker-ports` under `[node]`.
//! What those give becomes the option's default, so that one parser reads all three.

mod catalogue;
mod file;

use std::ffi::OsStr;
use std::io::ErrorKind;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, CommandFactory, FromArgMatches};
use telewarp_protocol::environment::trim;

use self::catalogue::Setting;
pub use self::catalogue::variables_of;
pub use self::file::read_text;
use crate::CommandLine;

/// Names the file to read in place of the usual ones.
pub const CONFIG_VARIABLE: &str = "TELEWARP_CONFIG";

/// What one source says of one setting.
struct Given<'a> {
    setting: &'a Setting,
    values: Vec<String>,
    /// The variable, or the file and line.
    origin: String,
}

/// Fills in from the other sources what the command line leaves open.
pub fn complete(typed: &ArgMatches) -> Result<CommandLine> {
    let (name, options) = typed.subcommand().context("no command was given")?;
    let mut command = CommandLine::command();
    let all = catalogue::all();
    let subcommand = command.find_subcommand(name).context("no such command")?;
    let in_use: Vec<_> = all.iter().filter(|s| s.applies_to(subcommand)).collect();

    let mut decided = typed_settings(&in_use, options)?;
    let mut sources = vec![from_environment(&in_use)?];
    sources.extend(from_files(typed.get_one("config"), &all)?);
    for mut source in sources {
        source.retain(|given| {
            let is_decided = decided.iter().any(|earlier| earlier.decides(given.setting));
            in_use.contains(&given.setting) && !is_decided
        });
        refuse_rivals(&source)?;
        for Given {
            setting, values, ..
        } in source
        {
            decided.push(setting);
            let id = setting.option.get_id();
            // The definition borrows its defaults for ever, and this is done once.
            let values = values.into_iter().map(|value| OsStr::new(&*value.leak()));
            let with_default = |option: Arg| option.default_values(values);
            command = match setting.is_of_every_command() {
                true => command.mut_arg(id, with_default),
                false => command.mut_subcommand(name, |sub| sub.mut_arg(id, with_default)),
            };
        }
    }
    Ok(CommandLine::from_arg_matches(&command.get_matches())?)
}

/// The settings that are on the command line.
fn typed_settings<'a>(in_use: &[&'a Setting], options: &ArgMatches) -> Result<Vec<&'a Setting>> {
    let mut typed = in_use.to_vec();
    typed.retain(|setting| {
        options.value_source(setting.option.get_id().as_str()) == Some(ValueSource::CommandLine)
    });
    if let Some(secret) = typed.iter().find(|setting| setting.is_secret()) {
        let (key, variable) = (secret.key(), secret.variable());
        bail!(
            "other users can read a command line: for --{key}, set {variable} or use --{key}-file"
        );
    }
    Ok(typed)
}

fn from_environment<'a>(in_use: &[&'a Setting]) -> Result<Vec<Given<'a>>> {
    let mut source = Vec::new();
    for &setting in in_use {
        let origin = setting.variable();
        let Some(text) = variable(&origin)? else {
            continue;
        };
        let items: Vec<_> = match setting.is_list() {
            true => text
                .split(',')
                .map(trim)
                .filter(|item| !item.is_empty())
                .collect(),
            false => vec![&text],
        };
        ensure!(!items.is_empty(), "{origin}: the list is empty");
        let values: Result<_> = items.into_iter().map(|item| setting.check(item)).collect();
        let values = values.with_context(|| origin.clone())?;
        source.push(Given {
            setting,
            values,
            origin,
        });
    }
    Ok(source)
}

/// A variable's value, trimmed, unless that leaves nothing.
fn variable(name: &str) -> Result<Option<String>> {
    let value = std::env::var_os(name).unwrap_or_default();
    let value = value
        .to_str()
        .with_context(|| format!("{name} is not UTF-8"))?;
    Ok(Some(trim(value).to_owned()).filter(|value| !value.is_empty()))
}

/// What the file that was named says, or else the user's and then the system's.
fn from_files<'a>(typed: Option<&PathBuf>, all: &'a [Setting]) -> Result<Vec<Vec<Given<'a>>>> {
    let named = typed
        .cloned()
        .or(variable(CONFIG_VARIABLE)?.map(PathBuf::from));
    let are_optional = named.is_none();
    let mut sources = Vec::new();
    for path in named.map_or_else(usual_files, |path| vec![path]) {
        // A server's own file may be closed to those who only run programs on it.
        let absent = [
            ErrorKind::NotFound,
            ErrorKind::NotADirectory,
            ErrorKind::PermissionDenied,
        ];
        let text = match read_text(&path) {
            Err(error) if are_optional && absent.contains(&error.kind()) => continue,
            text => text.with_context(|| format!("cannot read {}", path.display()))?,
        };
        sources.push(file::parse(&path, &text, all)?);
    }
    Ok(sources)
}

fn usual_files() -> Vec<PathBuf> {
    let user = std::env::var_os("XDG_CONFIG_HOME").map(PathBuf::from);
    let user = (user.filter(|folder| folder.is_absolute()))
        .or_else(|| Some(std::env::home_dir()?.join(".config")));
    let folders = user.into_iter().chain(["/etc".into()]);
    folders
        .map(|folder| folder.join("telewarp/config.toml"))
        .collect()
}

/// Precedence cannot choose between two ways to say one thing in the same source.
fn refuse_rivals(source: &[Given]) -> Result<()> {
    for (index, second) in source.iter().enumerate() {
        if let Some(first) = source[..index]
            .iter()
            .find(|g| g.setting.decides(second.setting))
        {
            let [first, second] =
                [first, second].map(|g| format!("`{}` ({})", g.setting.key(), g.origin));
            bail!("{first} and {second} are both set; keep one");
        }
    }
    Ok(())
}

//! `debug`: one item in the foreground, with the run left as it was.

use std::{fs::File, path::PathBuf, process::Command};

use crate::support::{BINARY, Finish, Finished, Scratch};

fn every_file(scratch: &Scratch) -> String {
    let list = "find run -type f -exec sha256sum {} + | sort; find run | sort";
    Finished::from(scratch.program("sh").args(["-c", list]).finish()).exits(0).stdout
}

/// With `typed` on its standard input. Gives the folder with its files too.
fn debug(scratch: &Scratch, mut command: Command, typed: &str) -> (Finished, PathBuf) {
    let before = every_file(scratch);
    command.env("TMPDIR", scratch.path("")).stdin(File::open(scratch.write("typed", typed)).unwrap());
    let finished = Finished::from(command.finish());
    assert_eq!(every_file(scratch), before);
    let folder = finished.stderr.split_once("its files are in ").and_then(|(_, rest)| rest.split_once(';'));
    let folder = folder.map(|(folder, _)| folder.into()).unwrap_or_default();
    (finished, folder)
}

#[test]
fn an_item_gets_its_arguments_variables_gpu_and_checkpoint_and_stops_at_a_breakpoint() {
    let scratch = Scratch::new();
    scratch.write(
        "fit.py",
        "import os, pathlib, sys
word, out, state = sys.argv[1:4]
step = pathlib.Path(state, 'step')
step.write_text(step.read_text() + '+' if step.exists() else 'saved')
names = 'CUDA_VISIBLE_DEVICES TALLYHO_GPU_SHARE TALLYHO_ITEM TALLYHO_ITEM_ID TALLYHO_ATTEMPT OMP_NUM_THREADS'
pathlib.Path(out, 'seen').write_text(repr([word, sys.argv[4:], os.getcwd(), *map(os.getenv, names.split())]))
breakpoint()
sys.exit(9)",
    );
    scratch.write("items.csv", "id,word,gpus\nb,two words,0.5\n");
    let line = "exec items.csv --out run --workers 1 --gpus-per-item {gpus} -- python3 fit.py {word} {out} {state} --token hunter2hunter2";
    Finished::from(scratch.emulated("1").args(line.split(' ')).env("PYTHONBREAKPOINT", "0").finish())
        .exits(1);

    let mut command = scratch.emulated("1");
    command.args(["debug", "..", "b"]).current_dir(scratch.path("run/logs"));
    let (finished, folder) = debug(&scratch, command, "p step.read_text()\ncontinue\n");
    finished.exits(1).says("(Pdb) 'saved+'").says("failed: the program exited with");
    assert_eq!(std::fs::read_to_string(folder.join("out/seen")).unwrap(), scratch.read("run/failed/b/seen"));
}

#[test]
fn a_resident_program_serves_one_item_singly_or_as_a_batch() {
    for (serve, expression) in [("f", "item['item']"), ("lambda items: [*map(f, items)], batch=8", "item.id")]
    {
        let scratch = Scratch::new();
        let source =
            "import tallyho\ndef f(item):\n    breakpoint()\n    return {'y': 6 // (item['item'] - 1)}";
        scratch.write("serve.py", format!("{source}\ntallyho.serve({serve})"));
        let mut run =
            scratch.command("exec --range 1..3 --out run --device cpu --resident -- python3 serve.py");
        Finished::from(run.env("PYTHONBREAKPOINT", "0").finish()).exits(1);
        let typed = format!("p 'is', int({expression})\ncontinue\n");
        debug(&scratch, scratch.command("debug run 3"), &typed)
            .0
            .exits(0)
            .says("('is', 3)")
            .says(r#"{"y":3}"#);
        debug(&scratch, scratch.command("debug run 1"), &typed).0.exits(1).says("failed: ZeroDivisionError");
        debug(&scratch, scratch.command("debug run 1 -- true"), "")
            .0
            .exits(1)
            .says("ended before it replied");
    }
}

#[test]
fn outputs_outside_the_run_are_neither_overwritten_nor_left_behind() {
    let scratch = Scratch::new();
    scratch.tallyho("exec --range 1..2 --limit 1 --out run --device cpu --output {item}.txt --shell 'date +%N > {item}.txt'").exits(3);
    let first = scratch.read("1.txt");
    debug(&scratch, scratch.command("debug run 1"), "").0.exits(2).says("would overwrite its --output");
    let (finished, folder) = debug(&scratch, scratch.command("debug run 2"), "");
    finished.exits(0);
    assert!(folder.join("out/2.txt").exists() && !scratch.path("2.txt").exists());
    assert_eq!(scratch.read("1.txt"), first);
    scratch.tallyho("debug run 7").exits(2).says(r#"the run has no item "7""#);
}

#[test]
fn a_resident_program_that_a_wrapper_starts_again_gets_the_item_until_it_has_replied() {
    let scratch = Scratch::new();
    scratch.write(
        "serve.py",
        "import os, tallyho\ntallyho.serve(lambda item: os._exit(9) if os.getenv('CRASH') else {'y': 1})",
    );
    scratch.tallyho("exec --range 1..1 --out run --device cpu --resident -- python3 serve.py").exits(0);
    scratch.write("thrice", r#"CRASH=1 "$@"; "$@"; "$@""#);
    let (finished, _) = debug(&scratch, scratch.command("debug run 1 -- sh thrice"), "");
    finished.exits(0).says(r#"the wrapper exited with 0, with the record {"y":1}"#);
}

#[test]
fn the_outputs_of_a_live_run_are_left_to_it() {
    let scratch = Scratch::new();
    scratch.write("work", format!("[ $1 = 2 ] || {BINARY} debug run 2 2>said; touch $1.txt"));
    scratch
        .tallyho("exec --range 1..2 --workers 1 --out run --device cpu --output {item}.txt -- sh work {item}")
        .exits(0);
    assert!(scratch.read("said").contains("the run is live"), "{}", scratch.read("said"));
}

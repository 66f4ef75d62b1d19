use std::fs;

use rustix::process::Signal;
use serde_json::json;

use super::{GATE, batch, begin, browser::Browser, exec, on_gpus};
use crate::support::{Scratch, tools, wait_until};

const HOSTILE: &str = "</script></td><img src=x onerror=\"document.title='taken'\">{{ 7 * 7 }}<!--gallery-->";

/// Random pixels, so that the file has about as many bytes.
fn png(side: u32) -> Vec<u8> {
    let (mut pixels, mut bytes) = (vec![0; (side * side) as usize], Vec::new());
    fastrand::Rng::with_seed(1).fill(&mut pixels);
    png::Encoder::new(&mut bytes, side, side).write_header().unwrap().write_image_data(&pixels).unwrap();
    bytes
}

fn search(browser: &mut Browser, text: &str) -> Vec<String> {
    browser.eval("search.focus(); search.select()");
    browser.call("Input.insertText", json!({"text": text}));
    browser.texts("#items td:first-child")
}

#[test]
fn a_browser_shows_the_verdict_the_causes_the_pictures_and_a_table_that_can_be_searched() {
    let body = r#"case $id in
        '<'*) printf '%s\n' "$id"; exit 1 ;;
        slow) sleep 2 ;;
    esac
    cp picture.png drawing.svg "$TALLYHO_OUT"
    printf '{"fit": {"chi2": %s.5}, "<b>bands": 3, "note": "<u>%s"}' ${#id} "$id" > "$TALLYHO_RECORD""#;
    let scratch = batch(&["a", HOSTILE, "slow", "the-longest-name", "bb"], body);
    scratch.write("picture.png", png(16));
    let script = "<script>top.document.title = 'taken'</script>";
    scratch.write(
        "drawing.svg",
        format!("<svg xmlns='http://www.w3.org/2000/svg' width='16' height='16'>{script}</svg>"),
    );
    scratch.write("schema.json", r#"{"properties": {"fit": {"properties": {"chi2": {"maximum": 10}}}}}"#);
    scratch.tallyho(&exec("--workers 2 --record-schema schema.json")).exits(1);
    let page = scratch.write("alone/report.html", scratch.read("run/report.html"));
    let Some(mut browser) = Browser::start(&scratch, &[]) else { return };
    browser.open(&page);

    assert_eq!(browser.texts("body > :first-child h1"), ["failed run"]);
    assert_eq!(browser.texts("#failed .cause p"), [format!("exit sh exited with status 1: {HOSTILE}")]);
    assert!(browser.texts("#problem small")[0].contains("the-longest-name"));
    assert_eq!(browser.texts("#timeline rect.complete").len(), 4);
    assert_eq!(browser.texts("#timeline rect.failed").len(), 1);
    assert_eq!(browser.texts("#durations .shares span")[0], "slow");
    assert_eq!(browser.texts("#records h3"), ["fit.chi2"]);
    assert_eq!(
        browser.texts("#records .ends span, #records .quantiles"),
        ["1.5", "16.5", "median 3.5 95% 14.7"]
    );
    assert_eq!(browser.texts("#records code"), ["<b>bands = 3"]);
    assert_eq!(browser.eval("[...document.images].map((image) => image.naturalWidth)"), json!(vec![16; 8]));
    assert_eq!(browser.texts("#pictures figcaption")[0], "the-longest-name drawing.svg problem");
    let spec: serde_json::Value = serde_json::from_str(&scratch.read("run/run.json")).unwrap();
    assert!(browser.texts("#provenance")[0].contains(spec["items"]["sha256"].as_str().unwrap()));

    assert_eq!(browser.texts("#items td:first-child")[..3], [HOSTILE, "the-longest-name", "slow"]);
    assert!(search(&mut browser, "STRAGGLER").contains(&"slow".into()));
    assert_eq!(search(&mut browser, "<u>bb succeeded"), ["bb"]);
    assert_eq!(browser.texts("#matches"), ["1 of 5 match"]);
    search(&mut browser, " ");
    browser.eval("[...document.querySelectorAll('th')].find((th) => th.textContent == 'fit.chi2').click()");
    assert_eq!(browser.texts("#items td:first-child"), ["a", "bb", "slow", "the-longest-name", HOSTILE]);

    let phone = json!({"width": 360, "height": 700, "deviceScaleFactor": 1, "mobile": false});
    browser.call("Emulation.setDeviceMetricsOverride", phone);
    assert_eq!(browser.eval("document.documentElement.scrollWidth <= innerWidth"), true);
    assert_eq!(browser.eval("document.title"), "run: failed · tallyho");
    assert_eq!(browser.eval("performance.getEntriesByType('resource').length"), 0);
    assert!(browser.complaints.is_empty(), "{:?}", browser.complaints);
}

#[test]
fn a_large_run_gives_a_bounded_page_that_says_what_it_leaves_out() {
    let scratch = Scratch::new();
    scratch.write("small.png", png(16));
    scratch.write("large.png", png(1500));
    let program = r#"import shutil, time, tallyho
def run(item):
    n = item["item"]
    if n <= 40:
        shutil.copy("large.png" if n <= 6 else "small.png", item.out)
    if n == 5190:
        time.sleep(0.5)
    if n == 5200:
        raise ValueError("the very last")
    return {"n": n}
tallyho.serve(run)
"#;
    scratch.write("program.py", program);
    let python = tools().join("venv/bin/python");
    scratch
        .tallyho(&format!(
            "exec --range 1..5200 --out run --device cpu --resident -- {} program.py",
            python.display()
        ))
        .exits(1);
    let page = scratch.read("run/report.html");
    assert!((6_000_000..10_000_000).contains(&page.len()), "{} bytes", page.len());
    assert_eq!((page.matches("<tr><td>").count(), page.matches("<img ").count()), (5000, 24));
    assert!(page.contains("holds 5,000 of 5,200 items") && page.contains("Showing 24 of 40 pictures"));
    assert!(page.contains("<tbody>\n<tr><td>5200<td>") && page.contains("<tr><td>5190<td>"));
}

#[test]
fn a_page_can_be_made_of_a_live_or_dead_run_and_holds_only_the_pictures_that_were_written() {
    let scratch =
        batch(&["a", "held"], &format!(r#"cp picture.png "$TALLYHO_OUT"; [ $id = a ] || {{ {GATE}; }}"#));
    scratch.write("picture.png", png(16));
    let run = begin(&scratch, "--workers 1", 2);
    wait_until("the picture is published", || scratch.path("run/outputs/a").exists());
    let page = || (scratch.tallyho("report run").exits(0), scratch.read("run/report.html")).1;
    let live = page();
    assert!(live.contains("still going") && live.contains("class=\"running\"") && live.contains("<img "));

    run.signal(Signal::KILL);
    run.wait();
    fs::remove_file(scratch.path("run/outputs/a/picture.png")).unwrap();
    std::os::unix::fs::symlink(
        scratch.write("private.png", png(20)),
        scratch.path("run/outputs/a/picture.png"),
    )
    .unwrap();
    let dead = page();
    assert!(dead.contains("has died") && dead.contains("Showing 0 of 1 pictures") && !dead.contains("<img "));
}

#[test]
fn each_gpu_has_a_timeline_and_the_driver_is_on_record() {
    let scratch = batch(&["a", "b", "c", "d"], "");
    let arguments = "exec items.jsonl --out run --workers-per-gpu 2 -- sh item.sh";
    on_gpus(&scratch, "2", arguments).exits(0);
    let page = scratch.read("run/report.html");
    assert_eq!((page.matches("viewBox=\"0 0 240 2\"").count(), page.matches("<rect ").count()), (2, 4));
    assert!(page.contains("2 × Emulated GPU; driver: CUDA 13.0"));
}

//! The host's functions, as wit-bindgen generates them. A guest imports only those that it calls.

wit_bindgen::generate!({
    path: ["wit/checks", "wit/workload"],
    world: "tallyho:workload/host@0.1.1",
    generate_all,
});

pub mod run {
    wit_bindgen::generate!({
        path: "wit/checks",
        inline: "package tallyho:sdk; world with-whole-run { import tallyho:checks/whole-run@1.1.0; }",
        world: "tallyho:sdk/with-whole-run",
        generate_all,
    });
    pub use tallyho::checks::whole_run;
}

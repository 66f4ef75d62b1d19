//! A validator made without the SDK, which imports parts of WASI from several 0.2 releases, older and newer
//! than the host's. It does what the item's field `check` says.
#![cfg(target_arch = "wasm32")]

use exports::tallyho::checks::validator::{Finding, Guest, Severity};
use wasi::{cli, clocks::monotonic_clock, filesystem::preopens, sockets};

wit_bindgen::generate!({
    path: "contract.wit",
    inline: "
        package tests:guests;

        world with-wasi {
            import wasi:cli/environment@0.2.99;
            import wasi:cli/exit@0.2.99;
            import wasi:cli/stderr@0.2.99;
            import wasi:clocks/monotonic-clock@0.2.3;
            import wasi:filesystem/preopens@0.2.0;
            import wasi:sockets/tcp-create-socket@0.2.0;
            export tallyho:checks/validator@1.0.0;
        }

        package wasi:io@0.2.0 {
            interface error { resource error; }
            interface poll { resource pollable { block: func(); } }
            interface streams {
                use error.{error};
                variant stream-error { last-operation-failed(error), closed }
                resource output-stream {
                    blocking-write-and-flush: func(contents: list<u8>) -> result<_, stream-error>;
                }
            }
        }
        package wasi:cli@0.2.99 {
            interface environment { get-environment: func() -> list<tuple<string, string>>; }
            interface exit { exit: func(status: result); }
            interface stderr {
                use wasi:io/streams@0.2.0.{output-stream};
                get-stderr: func() -> output-stream;
            }
        }
        package wasi:clocks@0.2.3 {
            interface monotonic-clock {
                use wasi:io/poll@0.2.0.{pollable};
                subscribe-duration: func(when: u64) -> pollable;
            }
        }
        package wasi:filesystem@0.2.0 {
            interface types { resource descriptor; }
            interface preopens {
                use types.{descriptor};
                get-directories: func() -> list<tuple<descriptor, string>>;
            }
        }
        package wasi:sockets@0.2.0 {
            interface tcp { resource tcp-socket; }
            interface tcp-create-socket {
                use tcp.{tcp-socket};
                enum ip-address-family { ipv4, ipv6 }
                enum error-code {
                    unknown, access-denied, not-supported, invalid-argument, out-of-memory, timeout,
                    concurrency-conflict, not-in-progress, would-block, invalid-state, new-socket-limit,
                    address-not-bindable, address-in-use, remote-unreachable, connection-refused,
                    connection-reset, connection-aborted, datagram-too-large, name-unresolvable,
                    temporary-resolver-failure, permanent-resolver-failure,
                }
                create-tcp-socket: func(address-family: ip-address-family) -> result<tcp-socket, error-code>;
            }
        }
    ",
    world: "tests:guests/with-wasi",
    generate_all,
});

struct WithWasi;

impl Guest for WithWasi {
    fn record_schema() -> Option<String> {
        None
    }

    fn validate(outcome: String) -> Vec<Finding> {
        let outcome: serde_json::Value = serde_json::from_str(&outcome).unwrap();
        let print = |text: &str| cli::stderr::get_stderr().blocking_write_and_flush(text.as_bytes()).unwrap();
        match outcome["item"]["check"].as_str().unwrap_or_default() {
            "nap" => monotonic_clock::subscribe_duration(1_000_000).block(),
            "sleep" => monotonic_clock::subscribe_duration(3_600_000_000_000).block(),
            "exit" => cli::exit::exit(Ok(())),
            "complain-and-abort" => {
                print("my last words\n");
                std::process::abort()
            }
            "print-for-ever" => loop {
                print(&"chatter\n".repeat(512));
            },
            "leak-handles" => loop {
                std::mem::forget(cli::stderr::get_stderr());
            },
            "look-around" => return vec![look_around()],
            _ => {}
        }
        Vec::new()
    }
}

fn look_around() -> Finding {
    let (variables, folders) = (cli::environment::get_environment().len(), preopens::get_directories().len());
    let socket =
        sockets::tcp_create_socket::create_tcp_socket(sockets::tcp_create_socket::IpAddressFamily::Ipv4);
    let socket = socket.map_or_else(|code| code.name(), |_| "made");
    let message = format!("{variables} variables, {folders} folders, socket {socket}");
    Finding { severity: Severity::Warning, code: "seen".into(), message }
}

export!(WithWasi);

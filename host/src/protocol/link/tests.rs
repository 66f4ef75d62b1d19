use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpListener,
};

use super::*;

async fn pair() -> (TcpStream, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let near = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
    (near, listener.accept().await.unwrap().0)
}

fn key(secret: u8, launch: &[u8]) -> Key {
    Key::new(Secret([secret; 32]), Digest::of(launch))
}

/// An agent says `message` through a tap that flips the byte at `flip`. Gives what was heard, the end, and all that passed.
async fn overhear(message: &str, flip: Option<usize>) -> (Vec<String>, LinkError, Vec<u8>) {
    let ((agent, tap_in), (tap_out, coordinator), key) = (pair().await, pair().await, key(1, b""));
    let ((mut from_agent, mut to_agent), (mut from_coordinator, mut to_coordinator)) =
        (tap_in.into_split(), tap_out.into_split());
    let (mut passed, mut heard) = (Vec::new(), Vec::new());
    let tap = async {
        let mut bytes = [0; 4096];
        while let Ok(length @ 1..) = from_agent.read(&mut bytes).await {
            if let Some(at) = flip.and_then(|flip| flip.checked_sub(passed.len())).filter(|&at| at < length) {
                bytes[at] ^= 1;
            }
            passed.extend_from_slice(&bytes[..length]);
            let _ = to_coordinator.write_all(&bytes[..length]).await;
        }
    };
    let speaking = async {
        let (say, outbox) = mpsc::unbounded_channel();
        say.send(message).unwrap();
        Link::enter(agent, &key).await.unwrap().converse(Duration::from_secs(600), outbox, |()| ()).await
    };
    let hearing = async {
        let (link, (_open, outbox)) =
            (Link::admit(coordinator, &key).await.unwrap(), mpsc::unbounded_channel::<u8>());
        link.converse(Duration::from_secs(1), outbox, |text| heard.push(text)).await
    };
    let end = tokio::select! {
        end = hearing => end,
        _ = async { tokio::join!(tap, speaking, tokio::io::copy(&mut from_coordinator, &mut to_agent)) } => unreachable!(),
    };
    (heard, end, passed)
}

#[tokio::test]
async fn a_long_message_arrives_unreadable_on_its_way_and_then_silence_ends_the_link() {
    let message = "a patient's record ".repeat(10_000);
    let (heard, end, passed) = overhear(&message, None).await;
    assert!(heard == [message] && matches!(end, LinkError::Silent(_)));
    assert!(passed.len() > 2 * RECORD && memchr::memmem::find(&passed, b"patient").is_none());
}

#[tokio::test]
async fn a_changed_byte_ends_the_link_and_is_never_heard() {
    let (heard, end, _) = overhear("a record that is long enough to be hit", Some(90)).await;
    assert!(heard.is_empty() && matches!(end, LinkError::Forged), "{end}");
}

#[tokio::test]
async fn a_replay_of_a_whole_conversation_is_not_admitted() {
    let ((.., passed), (mut stranger, coordinator)) = (overhear("done", None).await, pair().await);
    stranger.write_all(&passed).await.unwrap();
    assert!(matches!(Link::admit(coordinator, &key(1, b"")).await, Err(LinkError::Forged)));
}

#[tokio::test]
async fn an_agent_with_another_secret_or_descriptor_is_a_stranger() {
    for other in [key(2, b"launch"), key(1, b"another launch")] {
        let ((near, far), own) = (pair().await, key(1, b"launch"));
        let (coordinator, agent) = tokio::join!(Link::admit(near, &own), Link::enter(far, &other));
        assert!(matches!(coordinator, Err(LinkError::Stranger)) && agent.is_err());
    }
}

#[tokio::test]
async fn a_listener_that_echoes_the_agent_is_no_coordinator() {
    let ((mut near, far), key) = (pair().await, key(1, b""));
    let (mut read, mut write) = near.split();
    tokio::select! {
        entered = Link::enter(far, &key) => assert!(matches!(entered, Err(LinkError::Stranger))),
        _ = tokio::io::copy(&mut read, &mut write) => panic!("the agent left without a verdict"),
    }
}

#[tokio::test]
async fn a_large_record_is_refused_before_the_greeting_is_over() {
    let (near, mut far) = pair().await;
    far.write_all(&1024u16.to_be_bytes()).await.unwrap();
    assert!(matches!(Link::admit(near, &key(1, b"")).await, Err(LinkError::Wire(WireError::Io(_)))));
}

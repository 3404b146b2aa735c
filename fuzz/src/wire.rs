//! A message from another role. An input is what its byte vector holds, and every reader is given it.

use fastrand::Rng;
use tickstack_core::wire::{
    Call, End, Event, History, LogDates, Receipt, ReferenceFile, Request, Start, Watermark, Write,
};
use tickstack_core::{Cut, Filter, Offset, Place, Position, Runs, Syms, Wanted};
use tickstack_kdb::ipc::{DecodeError, HEADER_BYTES, put_list_header};
use tickstack_kdb::{Date, Kind, Symbol};
use tickstack_store::Chunk;

use crate::ipc::DECODING_COST;
use crate::{Target, batch, log, values, within_memory};

pub const WIRE: Target = Target { name: "wire", sample, check };

const VECTOR_HEADER_BYTES: usize = 6;

fn every_table(syms: Syms) -> Filter {
    let tables = batch::SCHEMA.tables().iter();
    Filter(tables.map(|it| (it.name.clone(), Wanted { syms: syms.clone(), width: it.columns.len() })).collect())
}

fn some_syms() -> Syms {
    Syms::Only(["a", "IBM"].into_iter().map(Symbol::new).collect())
}

fn sample(random: &mut Rng) -> Vec<u8> {
    let (date, number) = (Date(random.i32(..)), random.u64(..1000));
    let position = Position { date, messages: number, side: 24 + number };
    let (offset, place) = (Offset { run: number, position }, Place::of(position));
    let mut frame = Vec::new();
    match random.u8(..11) {
        0 => {
            frame =
                Request::Follow { from: Start::At(offset), filter: every_table(some_syms()), synced_only: true }.frame()
        }
        1 => frame = Request::Broadcast(Watermark { date, after: vec![place], time: values::value(random, 0) }).frame(),
        2 => frame = Request::Upserts { table: b"k", from: offset, end: offset }.frame(),
        3 => frame = Call::Rows { date, revision: number }.frame(b""),
        4 => Receipt::Confirmed { sequence: number, stored: place, date }.put_frame(&mut frame),
        5 => {
            let marks = [(Symbol::new("a"), 1)].into_iter().collect();
            Receipt::Claimed { sequence: number, token: 1, holder: 2, highest_arrival: 3, marks }.put_frame(&mut frame);
        }
        6 => Event::Start { at: position, afresh: false, repaired: false, end: position, runs: Runs::default() }
            .put_frame(&mut frame),
        7 => frame = [&[0; HEADER_BYTES][..], &batch::route(&batch::sample(random)).2[0]].concat(),
        _ => {
            let (log, side) = log::messages_and_records(random);
            Event::Entries { chunk: Chunk { start: position, side: &side, log: &log }, next: position }
                .put_frame(&mut frame);
        }
    }
    frame.split_off(HEADER_BYTES + VECTOR_HEADER_BYTES)
}

fn check(packet: &[u8]) -> bool {
    let mut body = Vec::new();
    put_list_header(&mut body, Some(Kind::Byte), packet.len());
    body.extend_from_slice(packet);
    let schema = &batch::SCHEMA;
    let filters = [Syms::All, some_syms()].map(every_table);
    within_memory((64 << 10) + 4 * DECODING_COST * packet.len(), || {
        // These are so short that almost any bytes are one.
        _ = (End::read(&body), History::read(&body), LogDates::read(&body), Cut::from_body(&body));
        _ = (ReferenceFile::read(&body), Watermark::from_body(&body));
        let event = Event::read(&body).inspect(|event| {
            if let Event::Entries { chunk, .. } = event {
                filters.iter().for_each(|filter| _ = filter.put_pushes(&mut Vec::new(), schema, *chunk));
            }
        });
        [request(&body), receipt(&body), write(&body), event.map(drop)].iter().any(Result::is_ok)
    })
}

fn request(body: &[u8]) -> Result<(), DecodeError> {
    match Request::read(body)? {
        Request::Change(call) => Call::read(call).map(drop),
        request => {
            let frame = request.frame();
            assert_eq!(Request::read(&frame[HEADER_BYTES..]), Ok(request));
            Ok(())
        }
    }
}

fn receipt(body: &[u8]) -> Result<(), DecodeError> {
    let (receipt, mut frame) = (Receipt::read(body)?, Vec::new());
    receipt.put_frame(&mut frame);
    assert_eq!(Receipt::read(&frame[HEADER_BYTES..]), Ok(receipt));
    Ok(())
}

fn write(body: &[u8]) -> Result<(), DecodeError> {
    let mut write = Write::read(body)?;
    while write.next_item()?.is_some() {}
    Ok(())
}

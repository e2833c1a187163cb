//! The decoders, on heaps and tables that are made here. The end-to-end tests have real ones.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use prost::encoding::encode_varint;
use tracer_common::v8::{self, hash_code};

use super::code::Found;
use super::function::{Function, Script, function_at};
use super::fuzz::{self, VERSIONS};
use super::heap::{Contents, Heap};
use super::layout::Layout;
use super::positions::{Lines, Position, Positions};

const SOURCE: &str = "function inner() {\n  work();\n}\nfunction outer() {\n  inner();\n}\n";

fn position(offset: u32, inlined_call: Option<u16>) -> Position {
    Position(u64::from(offset + 1) << 1 | u64::from(inlined_call.map_or(0, |it| it + 1)) << 31)
}

/// Each entry has an offset in code, a position, and whether a statement starts there.
fn table(entries: &[(u32, Position, bool)]) -> Vec<u8> {
    let (mut bytes, mut last) = (Vec::new(), (-1, 0));
    for &(offset, Position(position), is_statement) in entries {
        let (step, change) = (i64::from(offset) - last.0, position as i64 - last.1);
        for number in [if is_statement { step } else { -step - 1 }, change] {
            encode_varint((number << 1 ^ number >> 63) as u64, &mut bytes);
        }
        last = (offset.into(), position as i64);
    }
    bytes
}

fn integer(value: usize) -> u64 {
    (value as u64) << 32
}

/// Makes objects one after another. It starts with the three words that [`fuzz::heap`] takes.
struct Builder {
    layout: Layout,
    bytes: Vec<u8>,
}

impl Builder {
    fn new(version: usize) -> Self {
        let mut bytes = vec![0; 24];
        bytes[0] = version as u8;
        let layout = fuzz::layout(version);
        Self { layout, bytes }
    }

    fn heap(&self) -> Heap<'_> {
        Heap::new(&self.layout, &self.bytes)
    }

    fn write(&mut self, address: u64, bytes: &[u8]) {
        let end = address as usize + bytes.len();
        let length = self.bytes.len().max(end.next_multiple_of(8));
        self.bytes.resize(length, 0);
        self.bytes[address as usize..end].copy_from_slice(bytes);
    }

    /// Its type's own object comes just before it. Its fields are words at offsets, in rising order.
    fn object(&mut self, kind: u32, fields: &[(u32, u64)]) -> u64 {
        let map = self.bytes.len() as u64;
        self.write(map + 12, &kind.to_le_bytes());
        for &(offset, word) in [(0, map + 1)].iter().chain(fields) {
            self.write(map + 16 + u64::from(offset), &word.to_le_bytes());
        }
        map + 17
    }

    fn string(&mut self, text: &str) -> u64 {
        let units = Vec::from_iter(text.encode_utf16());
        let (kind, bytes) = match text.is_ascii() {
            true => (8, text.as_bytes()),
            false => (0, bytemuck::cast_slice(&units)),
        };
        let string = self.object(kind, &[(8, integer(units.len()))]);
        self.write(string + 15, bytes);
        string
    }

    fn byte_array(&mut self, bytes: &[u8]) -> u64 {
        let array = self.object(200, &[(8, integer(bytes.len()))]);
        self.write(array + 15, bytes);
        array
    }

    fn array(&mut self, elements: &[u64]) -> u64 {
        let array = self.object(201, &[(8, integer(elements.len()))]);
        self.write(array + 15, bytemuck::cast_slice(elements));
        array
    }

    fn script(&mut self, id: usize, path: &str) -> u64 {
        let [source, name] = [SOURCE, path].map(|text| self.string(text));
        let fields = [(8, source), (16, name), (64, integer(id))];
        self.object(self.layout.hooks.script_type, &fields)
    }

    fn function(&mut self, script: u64, literal: u64, name: &str) -> v8::Function {
        let (hooks, scope) = (self.layout.hooks, self.layout.scope);
        let start = integer(SOURCE.find(name).unwrap());
        let mut fields = [
            (scope.flags, 1 << 12),
            (scope.variables, self.string(name)),
            (scope.position.unwrap_or(scope.variables + 16), start),
        ];
        fields.sort_unstable();
        let fields = [
            (
                self.layout.shared_scope,
                self.object(self.layout.scope_type, &fields),
            ),
            (hooks.shared_script, script),
            (hooks.shared_literal, literal),
        ];
        let shared = self.object(hooks.shared_type, &fields);
        function_at(&self.heap(), shared).unwrap()
    }

    /// The first instruction of 256 bytes of optimised code, whose second half is the body of `inlined`.
    fn optimised(&mut self, function: v8::Function, inlined: v8::Function) -> u64 {
        let (layout, hooks) = (self.layout.code, self.layout.hooks);
        let at = |text, call| position(SOURCE.find(text).unwrap() as u32, call);
        let positions = self.byte_array(&table(&[(128, at("work", Some(0)), true)]));
        let mut data = [0; 9];
        let calls = [at("inner();", None).0, 0];
        data[layout.literals_index as usize] = self.array(&[inlined.shared | 2]);
        data[layout.function_index as usize] = function.shared;
        data[layout.function_index as usize + 1] = self.byte_array(bytemuck::cast_slice(&calls));
        let data = self.array(&data);

        let header = layout.instructions_header as usize + 16;
        let start = (self.bytes.len() + 256 + header).next_multiple_of(64);
        let mut fields = vec![
            (hooks.code_data, data),
            (layout.positions, positions),
            (layout.flags, (layout.baseline_kind + 2).into()),
            (layout.size, 256),
        ];
        if self.layout.instructions_type != self.layout.code_type {
            fields.insert(2, (40, start as u64));
            fields = vec![(8, self.object(self.layout.code_type, &fields))];
        }
        self.bytes.resize(start - header, 0);
        self.object(self.layout.instructions_type, &fields);
        self.write(start as u64, &Vec::from_iter(0..=255));
        start as u64
    }

    /// A sample of `outer`, in the part of it that is `inner`.
    fn sample(&mut self) -> (v8::Frame, v8::Function) {
        let script = self.script(7, "file:///srv/node_modules/shop/cart.mjs");
        let [inner, function] =
            [(1, "inner"), (2, "outer")].map(|it| self.function(script, it.0, it.1));
        let instruction = self.optimised(function, inner) + 200;
        self.write(8, bytemuck::cast_slice(&[function.shared, instruction]));
        let frame = v8::Frame {
            function,
            instruction,
            code_hash: hash_code(self.bytes.word(instruction).unwrap()),
            ..v8::Frame::default()
        };
        (frame, inner)
    }
}

#[test]
fn optimised_code_gives_the_inlined_function_and_its_caller_their_lines() {
    for version in 0..VERSIONS.len() {
        let mut builder = Builder::new(version);
        let ((frame, inner), heap) = (builder.sample(), builder.heap());
        let Some(Found::Code(code)) = Found::read(&heap, frame) else {
            panic!("no code in version {version}");
        };
        let script = Script::read(&heap, inner).unwrap();
        let name = |((id, offset), function): ((_, _), v8::Function)| {
            assert_eq!(id, function.id);
            let function = Function::read(&heap, function).unwrap();
            function.frame(&script, offset).to_string()
        };
        let calls = code.calls(&frame).into_iter().zip([inner, frame.function]);
        assert_eq!(
            Vec::from_iter(calls.map(name)),
            ["inner (shop/cart.mjs:2)", "outer (shop/cart.mjs:5)"]
        );
    }
}

#[test]
fn what_has_taken_the_place_of_a_function_or_of_its_code_is_not_read() {
    let mut builder = Builder::new(3);
    let (frame, inner) = builder.sample();
    let moved = v8::Function {
        shared: inner.shared,
        ..frame.function
    };
    assert_eq!(Function::read(&builder.heap(), moved), None);
    assert_eq!(Script::read(&builder.heap(), moved), None);

    let of_inner = v8::Frame {
        function: inner,
        ..frame
    };
    assert_eq!(Found::read(&builder.heap(), of_inner), Some(Found::Another));
    builder.write(frame.instruction, b"new code");
    assert_eq!(Found::read(&builder.heap(), frame), None);
}

#[test]
fn a_script_whose_name_is_being_moved_is_not_taken_for_one_without_a_name() {
    let mut builder = Builder::new(1);
    let (_, function) = builder.sample();
    let read =
        |builder: &Builder| (builder.heap()).undisturbed(|heap| Script::read(heap, function));
    assert!(read(&builder).is_some());
    let script = builder
        .layout
        .hooks
        .script(&builder.heap(), function.shared);
    let name = builder.heap().get(script.unwrap(), 16).unwrap();
    let copy = builder.string("cart.mjs");
    builder.write(name - 1, &(copy - 1).to_le_bytes());
    assert_eq!(read(&builder), None);
}

#[test]
fn a_string_that_is_made_of_itself_is_not_read_for_ever() {
    let mut builder = Builder::new(0);
    let itself = builder.bytes.len() as u64 + 17;
    let string = builder.object(1, &[(8, integer(4)), (16, itself), (24, itself)]);
    assert_eq!((string, builder.heap().text(string, 4)), (itself, None));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn an_offset_has_the_last_position_at_or_before_it(
        mut entries in prop::collection::vec((0..300_u32, 0..1_u32 << 29, prop::option::of(0..999_u16), any::<bool>()), 0..20),
    ) {
        entries.sort_by_key(|entry| entry.0);
        let encoded = entries.iter().map(|it| (it.0, position(it.1, it.2), it.3));
        let positions = Positions::decode(&table(&Vec::from_iter(encoded))).unwrap();
        for offset in 0..310 {
            let (last, found) = (entries.iter().rfind(|it| it.0 <= offset), positions.at(offset));
            prop_assert_eq!(found.offset(), last.map(|it| it.1).or(entries.first().map(|_| 0)));
            prop_assert_eq!(found.inlined_call(), last.and_then(|it| it.2).map(usize::from));
        }
    }

    #[test]
    fn baseline_code_has_the_position_of_the_bytecode_that_it_was_made_from(
        steps in prop::collection::vec((0..3_usize, 2..16_u8, 1..200_u64), 1..20),
    ) {
        const PROLOGUE: u64 = 40;
        let (mut bytecode, mut entries, mut lengths) = (Vec::new(), Vec::new(), vec![PROLOGUE as u8]);
        for (&(width, opcode, length), number) in steps.iter().zip(0..) {
            entries.push((bytecode.len() as u32, position(number, None), true));
            bytecode.extend([&[opcode, 0][..], &[0, opcode, 0, 0], &[1, opcode, 0, 0, 0, 0]][width]);
            encode_varint(length, &mut lengths);
        }
        let positions = Positions::decode(&table(&entries)).unwrap();
        let baseline = positions.of_baseline(&lengths, &bytecode, &fuzz::layout(0).bytecode_sizes).unwrap();
        let expected = steps.iter().zip(0..).flat_map(|(step, number)| vec![number; step.2 as usize]);
        for (number, offset) in expected.zip(PROLOGUE as u32..) {
            prop_assert_eq!(baseline.at(offset).offset(), Some(number));
        }
    }

    #[test]
    fn a_character_is_on_the_line_after_the_breaks_before_it(text in "[a\r\n\u{2028}]{0,30}", cut in 0..30_usize) {
        let (units, mut lines) = (Vec::from_iter(text.encode_utf16()), Lines::default());
        let (first, second) = units.split_at(cut.min(units.len()));
        lines.extend(first);
        lines.extend(second);
        for (offset, _) in text.chars().enumerate().filter(|it| it.1 == 'a') {
            let before = String::from_iter(text.chars().take(offset)).replace("\r\n", "\n");
            let breaks = before.chars().filter(|&it| it != 'a').count();
            prop_assert_eq!(lines.line(offset as u32), Some(breaks as u32));
        }
    }

    #[test]
    fn a_slice_of_joined_strings_has_their_characters(parts in prop::collection::vec("[a-cé€]{0,5}", 1..8), skipped in 0..10_usize) {
        let (mut builder, mut text) = (Builder::new(0), String::new());
        let mut joined = builder.string("");
        for part in &parts {
            text += part;
            let fields = [(8, integer(text.chars().count())), (16, joined), (24, builder.string(part))];
            joined = builder.object(1, &fields);
        }
        let rest = String::from_iter(text.chars().skip(skipped));
        let slice = builder.object(3, &[(8, integer(rest.chars().count())), (16, joined), (24, integer(skipped))]);
        prop_assert_eq!(builder.heap().text(slice, 99), Some(rest));
    }

    /// [`fuzz::heap`] asserts that the outermost call is still the frame's own function.
    #[test]
    fn a_damaged_heap_is_read_to_an_end(
        version in 0..VERSIONS.len(),
        damage in prop::collection::vec((any::<prop::sample::Index>(), prop_oneof![any::<u64>(), 0..2000_u64, Just(u64::MAX << 32)]), 1..6),
    ) {
        let mut builder = Builder::new(version);
        builder.sample();
        for (place, word) in damage {
            builder.write(place.index(builder.bytes.len() / 8) as u64 * 8, &word.to_le_bytes());
        }
        fuzz::heap(&builder.bytes);
    }
}

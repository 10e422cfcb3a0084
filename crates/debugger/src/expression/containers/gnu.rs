//! libstdc++.

use wavetrap_debuginfo::variables::Value;

use super::nodes::{self, Blocks, Keys, Links, Nodes, after};
use super::{
    Container, Found, Trouble, VALUELESS, address, alternative, argument, array, base_class,
    character, field, last_number, number, number_at, own_word, owner, placed, pointer_to, target,
    vector,
};

const MOST_PARTS: usize = 256;
/// A node's colour, and its links to its parent, its left and its right.
const TREE_HEADER: u64 = 32;
const LIST_HEADER: u64 = 16;

pub fn open<'a>(value: &Value<'a>, template: &str, arguments: &str) -> Found<Container<'a>> {
    let (at, number_at) = (|path| field(value, path), |path| number_at(value, path));
    let iterator = |header, node| {
        let element = argument(&value.kind, 0)?;
        let address = number_at(node)?.wrapping_add(after(header, &element));
        Found::Ok(Container::Cursor(pointer_to(value, element, address)))
    };
    Ok(match template {
        "vector" if arguments.starts_with("bool,") => {
            let (start, end) = (at("_M_impl._M_start._M_p")?, number_at("_M_impl._M_finish._M_p")?);
            let bytes = end.checked_sub(number(&start)?).filter(|bytes| *bytes < 1 << 48);
            let bytes = bytes.ok_or(Trouble::Damaged("its start and end disagree"))?;
            nodes::bits(
                &target(&start)?,
                bytes * 8 + number_at("_M_impl._M_finish._M_offset")? % 64,
            )
        }
        "vector" => {
            let (end, limit) =
                (number_at("_M_impl._M_finish")?, number_at("_M_impl._M_end_of_storage"));
            vector(&at("_M_impl._M_start")?, end, limit)?
        }
        "array" if last_number(arguments).is_ok_and(|count| count == 0) => Container::Empty("{}"),
        "array" => Container::Array(at("_M_elems")?),
        "basic_string" => string(value, arguments)?,
        "basic_string_view" => {
            array(&placed(value, character(arguments)?, number_at("_M_str")?), number_at("_M_len")?)
        }
        "span" => {
            let count = number_at("_M_extent._M_extent_value");
            let count =
                if let Err(Trouble::Unknown) = count { last_number(arguments) } else { count };
            array(&target(&at("_M_ptr")?)?, count?)
        }
        "initializer_list" => array(&target(&at("_M_array")?)?, number_at("_M_len")?),
        "valarray" => array(&target(&at("_M_data")?)?, number_at("_M_size")?),
        "bitset" => nodes::bits(&at("_M_w")?, last_number(arguments)?),
        "deque" => deque(value)?,
        "map" | "multimap" | "set" | "multiset" => {
            let element = argument(&at("_M_t")?.kind, 1)?;
            let root = number_at("_M_t._M_impl._M_header._M_parent")?;
            let (links, offset) =
                (Links::Tree { root, left: 16, right: 24 }, after(TREE_HEADER, &element));
            let count = Some(number_at("_M_t._M_impl._M_node_count")?);
            nodes::linked(value, Nodes { links, element, offset, count, keys: Keys::of(template) })
        }
        "unordered_map" | "unordered_multimap" | "unordered_set" | "unordered_multiset" => {
            let element = argument(&at("_M_h")?.kind, 1)?;
            let first = number_at("_M_h._M_before_begin._M_nxt")?;
            let (links, offset) = (Links::List { first, next: 0, end: 0 }, after(8, &element));
            let count = Some(number_at("_M_h._M_element_count")?);
            nodes::linked(value, Nodes { links, element, offset, count, keys: Keys::of(template) })
        }
        "list" => {
            let (element, own) = (argument(&value.kind, 0)?, at("_M_impl._M_node")?);
            let links = Links::List { first: own_word(&own, 0)?, next: 0, end: address(&own)? };
            let (offset, count) =
                (after(LIST_HEADER, &element), number_at("_M_impl._M_node._M_size").ok());
            nodes::linked(value, Nodes { links, element, offset, count, keys: Keys::None })
        }
        "forward_list" => {
            let (element, first) =
                (argument(&value.kind, 0)?, number_at("_M_impl._M_head._M_next")?);
            let (links, offset) = (Links::List { first, next: 0, end: 0 }, after(8, &element));
            nodes::linked(value, Nodes { links, element, offset, count: None, keys: Keys::None })
        }
        "optional" => match number_at("_M_payload._M_engaged")? {
            0 => Container::Empty("std::nullopt"),
            1 => Container::Holding(at("_M_payload._M_payload._M_value")?),
            _ => return Err(Trouble::Damaged("it is neither engaged nor empty")),
        },
        "variant" => variant(value)?,
        "tuple" => Container::Parts(tuple(value)?.into_iter().map(|part| (None, part)).collect()),
        "unique_ptr" => {
            let head = base_class(&at("_M_t._M_t")?, &|name| name.starts_with("std::_Head_base<0"));
            owner(field(&head.ok_or(Trouble::Unknown)?, "_M_head_impl")?, arguments)?
        }
        "shared_ptr" => owner(at("_M_ptr")?, arguments)?,
        "weak_ptr" => match number_at("_M_refcount._M_pi")? {
            // The count of owners follows the pointer to the virtual functions.
            counts @ 1.. if super::word(value, counts.wrapping_add(8))? as u32 == 0 => {
                Container::Empty("<expired>")
            }
            _ => owner(at("_M_ptr")?, arguments)?,
        },
        "atomic" => Container::Holding(
            at("_M_i").or(at("_M_base._M_i")).or(at("_M_b._M_p")).or(at("_M_fp"))?,
        ),
        "complex" => Container::Holding(at("_M_value")?),
        "reference_wrapper" => Container::Holding(target(&at("_M_data")?)?),
        "_Rb_tree_iterator" | "_Rb_tree_const_iterator" => {
            match is_tree_header(value, number_at("_M_node")?) {
                Ok(true) => Container::Empty("<end>"),
                _ => iterator(TREE_HEADER, "_M_node")?,
            }
        }
        "_List_iterator" | "_List_const_iterator" => iterator(LIST_HEADER, "_M_node")?,
        "__detail::_Node_iterator" | "__detail::_Node_const_iterator" => iterator(8, "_M_cur")?,
        "_Deque_iterator" => Container::Cursor(at("_M_cur")?),
        _ => return Err(Trouble::Unknown),
    })
}

/// Only the header is red and either has no parent or is its own grandparent.
fn is_tree_header(iterator: &Value<'_>, node: u64) -> Found<bool> {
    let parent = |node: u64| super::word(iterator, node.wrapping_add(8));
    let is_red = super::word(iterator, node)? as u32 == 0;
    Ok(is_red && (parent(node)? == 0 || parent(parent(node)?)? == node))
}

/// By its ABI, since clang describes no members: a pointer, a length, and a buffer or a capacity.
fn string<'a>(value: &Value<'a>, arguments: &str) -> Found<Container<'a>> {
    let character = character(arguments)?;
    let (start, length) = match value.kind.size {
        32 => (own_word(value, 0)?, own_word(value, 8)?),
        // The ABI before C++11 keeps a length, a capacity and a count before the characters.
        8 => {
            own_word(value, 0).and_then(|it| Ok((it, super::word(value, it.wrapping_sub(24))?)))?
        }
        _ => (number_at(value, "_M_dataplus._M_p")?, number_at(value, "_M_string_length")?),
    };
    let is_short = address(value).is_ok_and(|own| own.wrapping_add(16) == start);
    if length >= if is_short { 16 } else { 1 << 48 } {
        return Err(Trouble::Damaged("it is longer than its storage"));
    }
    Ok(array(&placed(value, character, start), length))
}

fn deque<'a>(value: &Value<'a>) -> Found<Container<'a>> {
    let (start, finish) = (field(value, "_M_impl._M_start")?, field(value, "_M_impl._M_finish")?);
    let element = target(&field(&start, "_M_cur")?)?.kind;
    let disagree = || Trouble::Damaged("its start and end disagree");
    let between = |iterator: &Value<'a>, name| {
        let bytes = number_at(iterator, name)?.checked_sub(number_at(iterator, "_M_first")?);
        bytes.and_then(|bytes| bytes.checked_div(element.size)).ok_or_else(disagree)
    };
    let (length, skipped) = (between(&start, "_M_last")?, between(&start, "_M_cur")?);
    let (table, last, tail) = (
        number_at(&start, "_M_node")?,
        number_at(&finish, "_M_node")?,
        between(&finish, "_M_cur")?,
    );
    let count = || {
        (last.checked_sub(table)? / 8).checked_mul(length)?.checked_add(tail)?.checked_sub(skipped)
    };
    let count = count().filter(|_| skipped < length && tail < length).ok_or_else(disagree)?;
    Ok(nodes::blocks(value, element, Blocks { table, length, skipped }, count))
}

fn variant<'a>(value: &Value<'a>) -> Found<Container<'a>> {
    let Some((index, held)) = alternative(value, ["_M_index", "_M_u", "_M_first", "_M_rest"])?
    else {
        return Ok(Container::Empty(VALUELESS));
    };
    let stored = field(&held, "_M_storage")?;
    let is_buffer =
        stored.kind.class_name().is_some_and(|it| it.starts_with("__gnu_cxx::__aligned_"));
    let kind = if is_buffer { argument(&stored.kind, 0)? } else { stored.kind.clone() };
    Ok(Container::Variant(index, stored.part(kind, stored.place.clone())))
}

/// Each level derives from the next, and from a class that holds its own element or is it.
fn tuple<'a>(value: &Value<'a>) -> Found<Vec<Value<'a>>> {
    let (mut parts, mut level) = (Vec::new(), Some(value.clone()));
    for _ in 0..MOST_PARTS {
        let Some(members) = level.take().map(|level| level.members()) else { break };
        for base in members.into_iter().map(|member| member.value) {
            let name = base.kind.class_name().unwrap_or_default();
            if name.starts_with("std::_Head_base<") {
                parts.push(base.members().pop().ok_or(Trouble::Unknown)?.value);
            } else if name.starts_with("std::_Tuple_impl<") && !base.kind.is_incomplete() {
                level = Some(base);
            } else {
                return Err(Trouble::Unknown);
            }
        }
    }
    Ok(parts)
}

//! libc++.

use wavetrap_debuginfo::variables::{Kind, Type, Value};

use super::nodes::{self, Blocks, Keys, Links, Nodes, after};
use super::{
    Container, Found, Trouble, VALUELESS, address, alternative, argument, array, character, field,
    last_number, number, number_at, own_word, owner, placed, pointer_to, target, vector,
};

/// A node's links to its left, its right and its parent, and its colour.
const TREE_HEADER: u64 = 25;
/// Two links, or a link and a hash.
const LIST_HEADER: u64 = 16;

/// A member that up to release 19 is the first of a `__compressed_pair`, and later on its own.
fn first<'a>(value: &Value<'a>, pair: &str, own: &str) -> Found<Value<'a>> {
    let is_pair =
        |it: &Value<'_>| it.kind.class_name().is_some_and(|it| it.contains("::__compressed_pair<"));
    match field(value, pair).ok().filter(is_pair) {
        Some(pair) => field(&pair, "__value_"),
        None => field(value, own),
    }
}

/// A map wraps each pair in a class of its own.
fn unwrapped(element: Type<'_>) -> Type<'_> {
    let is_wrapper =
        |name: String| name.contains("::__value_type<") || name.contains("::__hash_value_type<");
    let members = element.class_name().is_some_and(is_wrapper).then(|| element.member_types());
    members.and_then(|mut members| members.pop()).unwrap_or(element)
}

/// Release 21 only declares that wrapper, but the container's allocator is one of pairs.
fn element_of<'a>(container: &Value<'a>, table: &Value<'a>) -> Found<Type<'a>> {
    let element = unwrapped(argument(&table.kind, 0)?);
    let allocator = || (3..5).rev().find_map(|position| container.kind.template_argument(position));
    match element.class_name() {
        Some(name) if name.contains("value_type<") && element.is_incomplete() => {
            argument(&allocator().ok_or(Trouble::Unknown)?, 0)
        }
        _ => Ok(element),
    }
}

/// Only the node's own type shows that an element is packed, and so follows the colour at once.
fn offset_in_node(tree: &Value<'_>) -> Option<u64> {
    let node = tree.member("__pair1_")?.kind.template_argument(1)?.template_argument(0)?;
    address(&placed(tree, node, 0).member("__value_")?).ok()
}

pub fn open<'a>(value: &Value<'a>, template: &str, arguments: &str) -> Found<Container<'a>> {
    let (at, number_at) = (|path| field(value, path), |path| number_at(value, path));
    let iterator = |iterator: &Value<'a>, header, node| {
        let element = unwrapped(argument(&iterator.kind, 0)?);
        let address = super::number_at(iterator, node)?.wrapping_add(after(header, &element));
        Found::Ok(Container::Cursor(pointer_to(value, element, address)))
    };
    Ok(match template {
        "vector" if arguments.starts_with("bool,") => {
            let (count, words) =
                (number_at("__size_")?, number(&first(value, "__cap_alloc_", "__cap_")?)?);
            if count.div_ceil(64) > words {
                return Err(Trouble::Damaged("it is longer than its storage"));
            }
            nodes::bits(&target(&at("__begin_")?)?, count)
        }
        "vector" => {
            let limit = first(value, "__end_cap_", "__cap_").and_then(|it| number(&it));
            vector(&at("__begin_")?, number_at("__end_")?, limit)?
        }
        "array" if last_number(arguments).is_ok_and(|count| count == 0) => Container::Empty("{}"),
        "array" => Container::Array(at("__elems_")?),
        "basic_string" => string(value, arguments)?,
        "basic_string_view" => array(
            &placed(value, character(arguments)?, number_at("__data_")?),
            number_at("__size_")?,
        ),
        "span" => {
            let count = number_at("__size_");
            let count =
                if let Err(Trouble::Unknown) = count { last_number(arguments) } else { count };
            array(&target(&at("__data_")?)?, count?)
        }
        "valarray" => vector(&at("__begin_")?, number_at("__end_")?, Err(Trouble::Unknown))?,
        "bitset" => nodes::bits(&at("__first_")?, last_number(arguments)?),
        "deque" => deque(value)?,
        "map" | "multimap" | "set" | "multiset" => {
            let tree = at("__tree_")?;
            let element = element_of(value, &tree)?;
            let root = own_word(&first(&tree, "__pair1_", "__end_node_")?, 0)?;
            let links = Links::Tree { root, left: 0, right: 8 };
            let offset = offset_in_node(&tree).unwrap_or_else(|| after(TREE_HEADER, &element));
            let count = Some(number(&first(&tree, "__pair3_", "__size_")?)?);
            nodes::linked(value, Nodes { links, element, offset, count, keys: Keys::of(template) })
        }
        "unordered_map" | "unordered_multimap" | "unordered_set" | "unordered_multiset" => {
            let table = at("__table_")?;
            let element = element_of(value, &table)?;
            let first_node = own_word(&first(&table, "__p1_", "__first_node_")?, 0)?;
            let (links, offset) =
                (Links::List { first: first_node, next: 0, end: 0 }, after(LIST_HEADER, &element));
            let count = Some(number(&first(&table, "__p2_", "__size_")?)?);
            nodes::linked(value, Nodes { links, element, offset, count, keys: Keys::of(template) })
        }
        "list" => {
            let (element, own) = (argument(&value.kind, 0)?, at("__end_")?);
            let links = Links::List { first: own_word(&own, 8)?, next: 8, end: address(&own)? };
            let count = Some(number(&first(value, "__size_alloc_", "__size_")?)?);
            let offset = after(LIST_HEADER, &element);
            nodes::linked(value, Nodes { links, element, offset, count, keys: Keys::None })
        }
        "forward_list" => {
            let (element, first) =
                (argument(&value.kind, 0)?, own_word(&at("__before_begin_")?, 0)?);
            let (links, offset) = (Links::List { first, next: 0, end: 0 }, after(8, &element));
            nodes::linked(value, Nodes { links, element, offset, count: None, keys: Keys::None })
        }
        "optional" => match number_at("__engaged_")? {
            0 => Container::Empty("std::nullopt"),
            1 => Container::Holding(at("__val_")?),
            _ => return Err(Trouble::Damaged("it is neither engaged nor empty")),
        },
        "variant" => variant(value)?,
        "tuple" => {
            let leaves = at("__base_")?.members().into_iter();
            let parts = leaves.map(|leaf| Some((None, leaf.value.members().pop()?.value)));
            Container::Parts(parts.collect::<Option<_>>().ok_or(Trouble::Unknown)?)
        }
        "unique_ptr" => owner(first(value, "__ptr_", "__ptr_")?, arguments)?,
        "shared_ptr" => owner(at("__ptr_")?, arguments)?,
        "weak_ptr" => match number_at("__cntrl_")? {
            // The count of owners, less one, follows the pointer to the virtual functions.
            counts @ 1.. if super::word(value, counts.wrapping_add(8))? == u64::MAX => {
                Container::Empty("<expired>")
            }
            _ => owner(at("__ptr_")?, arguments)?,
        },
        "atomic" => Container::Holding(at("__a_.__a_value")?),
        "complex" => match &*at("__re_")?.kind.kind {
            Kind::Scalar(wavetrap_debuginfo::variables::Scalar::Float(part)) => {
                let kind = Type::new(&value.kind.name, value.kind.size, Kind::Complex(*part));
                Container::Holding(value.part(kind, value.place.clone()))
            }
            _ => return Err(Trouble::Unknown),
        },
        "reference_wrapper" => Container::Holding(target(&at("__f_")?)?),
        "__wrap_iter" => Container::Pointer(at("__i_")?),
        "__deque_iterator" => Container::Cursor(at("__ptr_")?),
        "__list_iterator" | "__list_const_iterator" => iterator(value, LIST_HEADER, "__ptr_")?,
        "__tree_iterator" | "__tree_const_iterator" => iterator(value, TREE_HEADER, "__ptr_")?,
        "__map_iterator" | "__map_const_iterator" => iterator(&at("__i_")?, TREE_HEADER, "__ptr_")?,
        _ => return Err(Trouble::Unknown),
    })
}

/// By its ABI, since clang describes no members. The lowest bit tells a capacity, a length and a
/// pointer from a short string, whose length is in the rest of that byte.
fn string<'a>(value: &Value<'a>, arguments: &str) -> Found<Container<'a>> {
    let is_first_abi = value.kind.class_name().is_some_and(|name| name.starts_with("std::__1::"));
    (is_first_abi && value.kind.size == 24).then_some(()).ok_or(Trouble::Unknown)?;
    let (character, head) = (character(arguments)?, own_word(value, 0)?);
    let (length, room, first) = match head & 1 {
        0 => {
            let place = value.place.moved(character.size.cast_signed());
            ((head & 0xff) >> 1, 24 / character.size - 1, value.part(character, place))
        }
        _ => {
            (own_word(value, 8)?, head.min(1 << 48), placed(value, character, own_word(value, 16)?))
        }
    };
    (length < room)
        .then(|| array(&first, length))
        .ok_or(Trouble::Damaged("it is longer than its storage"))
}

fn deque<'a>(value: &Value<'a>) -> Found<Container<'a>> {
    let element = argument(&value.kind, 0)?;
    let length = match element.size {
        0 => return Err(Trouble::Unknown),
        size @ ..256 => 4096 / size,
        _ => 16,
    };
    let (table, end) = (number_at(value, "__map_.__begin_")?, number_at(value, "__map_.__end_")?);
    let (skipped, count) =
        (number_at(value, "__start_")?, number(&first(value, "__size_", "__size_")?)?);
    if skipped.saturating_add(count).div_ceil(length) > end.saturating_sub(table) / 8 {
        return Err(Trouble::Damaged("it is longer than its storage"));
    }
    Ok(nodes::blocks(value, element, Blocks { table, length, skipped }, count))
}

fn variant<'a>(value: &Value<'a>) -> Found<Container<'a>> {
    let names = ["__impl_.__index", "__impl_.__data", "__head", "__tail"];
    let Some((index, held)) = alternative(value, names)? else {
        return Ok(Container::Empty(VALUELESS));
    };
    Ok(Container::Variant(index, field(&held, "__value")?))
}

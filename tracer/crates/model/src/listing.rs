//! Long lists in sentences.

/// The first `most` items, and then, if there are more, what `rest` says of how many those are.
pub fn first_few(
    items: impl IntoIterator<Item = String>,
    most: usize,
    rest: impl FnOnce(u64) -> String,
) -> Vec<String> {
    let mut items = items.into_iter().fuse();
    let mut listed: Vec<_> = items.by_ref().take(most).collect();
    let others = items.count() as u64;
    listed.extend((others > 0).then(|| rest(others)));
    listed
}

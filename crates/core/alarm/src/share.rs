//! Decides whether one entity is to blame when a limit that entities share is reached.

/// To be over its share, an entity must hold more than the total divided by this number.
const TOTAL_DIVISOR: usize = 64;
/// To be over its share, an entity must hold more than this many times the others' median.
const TIMES_THE_MEDIAN: usize = 8;

/// Given the amount that each entity holds, returns the entity with the largest amount, and that
/// amount, if it is far above its fair share.
///
/// Returns `None` if the entities hold similar amounts. No single entity is then to blame: the
/// limit is too low for them all.
pub fn over_share<E: Ord>(holdings: impl IntoIterator<Item = (E, usize)>) -> Option<(E, usize)> {
    let mut amounts = Vec::new();
    let holdings = holdings.into_iter().map(|(entity, amount)| (amount, entity));
    let (most, entity) = holdings.inspect(|(amount, _)| amounts.push(*amount)).max()?;
    let whole: usize = amounts.iter().sum();
    let usual = amounts.len().checked_sub(2).map_or(0, |it| *amounts.select_nth_unstable(it / 2).1);
    (most > whole / TOTAL_DIVISOR && most > TIMES_THE_MEDIAN * usual).then_some((entity, most))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_entity_that_stands_out_is_over_its_share() {
        let offender = |amounts: &[usize]| over_share((0..).zip(amounts.to_vec())).map(|it| it.0);
        assert_eq!([offender(&[]), offender(&[90, 100, 80]), offender(&[1; 500])], [None; 3]);
        assert_eq!([offender(&[5]), offender(&[100, 1]), offender(&[100, 2, 99, 1])], [Some(0); 3]);
        assert_eq!(offender(&[&[20][..], &[1; 5_000]].concat()), None);
    }
}

//! A few strings that each stand for some bits.

use portent_event::{Text, Value};

#[derive(Default)]
pub(crate) struct Texts {
    /// Which one a field has cannot be predicted, so all of these are compared.
    short: Vec<(u128, u64)>,
    long: Vec<(Text, u64)>,
}

impl Texts {
    pub(crate) fn add(&mut self, text: Text, bits: u64) {
        match text.as_number() {
            Some(number) => self.short.push((number, bits)),
            None => self.long.push((text, bits)),
        }
    }

    /// The bits of those that equal the value.
    #[inline(always)]
    pub(crate) fn bits_of(&self, value: &Value) -> u64 {
        let Value::Text(text) = value else { return 0 };
        match text.as_number() {
            Some(number) => bits_of(&self.short, &number),
            None => bits_of(&self.long, text),
        }
    }
}

#[inline(always)]
fn bits_of<T: PartialEq>(list: &[(T, u64)], wanted: &T) -> u64 {
    let own = |(item, bits): &(T, u64)| std::hint::select_unpredictable(item == wanted, *bits, 0);
    list.iter().fold(0, |all, entry| all | own(entry))
}

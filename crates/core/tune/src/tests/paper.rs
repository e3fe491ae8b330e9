//! Reproduces the two fuel theft experiments of the research paper behind `examples/paper-fuel`.

use super::{Task, number};
use crate::{Method, Setting, Tuning};

/// The shape of a fuel theft that the paper learned, from its equation 11.
const EQUATION_11: [f64; 10] =
    [0.976, 0.995, 0.968, 0.963, 0.991, 0.050, 0.040, 0.041, 0.074, 0.026];

fn file(name: &str) -> String {
    let path = format!("{}/../../../examples/paper-fuel/{name}", env!("CARGO_MANIFEST_DIR"));
    std::fs::read_to_string(path).unwrap()
}

/// A task on the example's training events, with the labels in the file named `labels`.
fn task(rules: &str, labels: &str) -> Task {
    Task::new(rules, &file("train.csv"), &file(labels))
}

/// The recommended value of the array variable `shape`.
fn shape(tuning: &Tuning) -> Vec<f64> {
    let Setting::List(items) = &tuning.parameters["shape"] else { panic!("it is an array") };
    items.iter().map(|item| item.to_string().parse().unwrap()).collect()
}

#[test]
fn tuning_reaches_a_perfect_f1_with_thresholds_in_the_papers_ranges() {
    let rules = file("rules.epl").replace("mu = 10", "mu = 90").replace("beta = 1", "beta = 0.1");
    let task = task(&rules, "train_labels.csv");
    let runs = (0..5).map(|seed| (Method::Sweep, 20, seed)).chain([(Method::Harmony, 400, 0)]);
    for run in runs {
        let tuning = task.tune(|o| (o.method, o.evaluations, o.seed) = run).unwrap();
        assert_eq!((tuning.present_score, tuning.train.sample.f1), (0.0, 1.0), "{run:?}");
        assert!((1.0..21.0).contains(&number(&tuning, "mu")), "{run:?}");
        assert!((0.887..=1.0).contains(&number(&tuning, "beta")), "{run:?}");
    }
}

#[test]
fn the_learned_theft_shape_is_close_to_the_papers() {
    let task = task(&file("pattern.epl"), "train_pattern_labels.csv");
    for method in [Method::Sweep, Method::PaperShape] {
        let tuning = task.tune(|o| (o.method, o.evaluations) = (method, 12)).unwrap();
        assert!(shape(&tuning).iter().zip(EQUATION_11).all(|(a, b)| (a - b).abs() <= 0.1));
        assert!(number(&tuning, "epsilon") > 0.0);
        assert_eq!((tuning.train.sample.f1, tuning.test.unwrap().sample.f1), (1.0, 1.0));
    }
}

#[test]
fn a_wrong_label_causes_false_alarms_with_the_papers_method_but_not_the_default() {
    // Add a wrong label, on a refuelling. A limit on `pattern_distance` that admits every labelled
    // window then matches nearly every window.
    let labels = file("train_pattern_labels.csv") + "1480001304000,1480001304000\n";
    let task = Task::new(&file("pattern.epl"), &file("train.csv"), &labels);
    let false_alarms = |method| {
        task.tune(|o| (o.method, o.evaluations) = (method, 12)).unwrap().train.sample.false_alarms
    };
    assert!(false_alarms(Method::PaperShape) > 30);
    assert_eq!(false_alarms(Method::Sweep), 0);
}

//! Tests that a sweep (scoring all values of a threshold at once) agrees with running the engine.

use fastrand::Rng;

use super::Task;
use crate::objective::{Bins, Objective, ScoringUnit};
use crate::problem::TuningProblem;
use crate::space::Space;
use crate::target::{Scoring, Target};
use crate::timeline::Timeline;

const DECLARATIONS: &str = "
    create schema S(k string, x double, y int);
    @tune(min=-2, max=12) create variable double a = 1;
    @tune(min=0, max=2) create variable double b = 1;
    @tune(min=1, max=9) create variable int n = 3;
    @tune(min=-1, max=1) create variable double[] w = {0, 0};";

/// Each rule, with the names of the variables that a sweep can score without rerunning the engine.
const RULES: [(&str, &str); 14] = [
    ("select * from S(x > a, y <= n)", "a n"),
    ("select * from S where not (x < a or y > n)", "a n"),
    ("select * from S where x between a and n + 2", "a n"),
    ("select * from S where w[0] * x + w[1] * y >= b", "b w"),
    ("select * from S#length(n) having max(x) - min(x) > a and x < b * avg(x)", "a b"),
    ("select * from S#length(4) having (stddev(x, k = 'A') > b) | (stddev(x, k = 'B') > b)", "b"),
    ("select * from S#length(4) having not ((x > a) & (y = 2))", "a"),
    ("select k from S#time(7 sec) group by k having count(*) >= n or -sum(x) / 2 > -a", "a n"),
    ("select * from S#length(2) where prev(x) - x > a", "a"),
    ("select * from S#time_batch(5 sec) having avg(x) > a", "a"),
    ("select * from S(x > a)#length(3) having avg(x) > a + b", "b"),
    ("select * from S#length(3) having avg(x) > b * b and 9 / a > x and y != n", ""),
    (
        "select p.k from pattern [every p=S -> q=S(k = p.k) where timer:within(n sec)] where q.x - p.x > a",
        "a",
    ),
    (
        "insert into T select k, x from S(y < n); select * from T#length(3) having sum(x) > a * 2",
        "a",
    ),
];

/// A task for `rule` with 300 random events, in which `x` is sometimes null, and fixed labels.
fn noisy_task(rule: &str, rng: &mut Rng) -> Task {
    let rows = (0..300).map(|second| {
        let x = if rng.u8(..10) == 0 { String::new() } else { rng.u8(..11).to_string() };
        format!("{},{},{x},{}\n", second * 1000, ["A", "B"][rng.usize(..2)], rng.u8(..10))
    });
    let events = format!("time,k,x,y\n{}", String::from_iter(rows));
    let labels = "start,end,k\n10000,40000,A\n90000,99000,B\n150000,170000,\n200000,230000,B";
    Task::new(&format!("{DECLARATIONS} {rule};"), &events, labels)
}

#[test]
fn a_sweep_gives_the_same_scores_as_running_the_engine() {
    let rng = &mut Rng::with_seed(4);
    for (rule, expected) in RULES {
        let task = noisy_task(rule, rng);
        let scoring = Scoring::default();
        let target = Target::new(&task.rules, &task.labels, &scoring).unwrap();
        let space = Space::new(&target).unwrap();
        let timeline = Timeline::whole(&target, task.history()).unwrap();
        for unit in [ScoringUnit::Sample, ScoringUnit::Episode] {
            let bins = Bins::new(&timeline, Objective::default(), unit);
            let problem = TuningProblem::new(&target, &space, &timeline, bins);
            assert_eq!(problem.swept_names.join(" "), expected, "{rule}");
            for &dimension in problem.swept_dimensions.iter().cycle().take(6) {
                let mut point: Vec<f64> =
                    space.dimensions.iter().map(|d| d.at(rng.f64())).collect();
                let segments = problem.sweep(&point, dimension).unwrap();
                for _ in 0..5 {
                    let segment = rng.choice(&segments).unwrap();
                    let inside =
                        segment.low + (segment.high - segment.low) * (0.01 + 0.98 * rng.f64());
                    point[dimension] = space.dimensions[dimension].near(inside, 0.0);
                    let by_engine = problem.score_by_engine(&space.parameters(&point));
                    assert_eq!(segment.score, by_engine, "{rule} by {unit} at {point:?}");
                    assert_eq!(problem.score(&point), by_engine, "{rule} by {unit} at {point:?}");
                }
            }
        }
    }
}

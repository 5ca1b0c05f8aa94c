//! Fifty clients race for overlapping paths through two replicas that are killed at random.

use std::{
    cell::{Cell, RefCell},
    time::Instant,
};

use berth_harness::postgres::Postgres;
use berth_protocol::arbiter::overlap;
use fastrand::Rng;
use futures::future::join_all;
use tokio::time::sleep;

use super::*;

const SEED: u64 = 6;
const CLIENTS: u64 = 50;
const ROUNDS: usize = 5;
const KILLS: usize = 12;

/// From the moment that a client knew that it held the paths until it began to release them. Moments are
/// numbered by one counter.
#[derive(Debug, Clone)]
struct Tenure {
    paths: Vec<String>,
    fence: u64,
    asked: u64,
    began: u64,
    ended: u64,
}

#[derive(Default)]
struct Race {
    /// Absent while a replica is down.
    urls: RefCell<[Option<String>; 2]>,
    moments: Cell<u64>,
    history: RefCell<Vec<Tenure>>,
    /// The killer, and the clients that have rounds to go. Everyone races on until there are none, so
    /// that nobody is served merely because the others have left.
    unfinished: Cell<u64>,
    broken_calls: Cell<u64>,
    longest_wait: Cell<Duration>,
}

#[tokio::test]
async fn fifty_clients_never_hold_a_path_together_and_none_starves_while_replicas_are_killed() {
    let postgres = Postgres::start().await;
    let database = [(DATABASE, postgres.url.as_str())];
    let mut replicas = [start(&database).await, start(&database).await];
    let (project, race, began) = (Project::new(&replicas[0]), Race::default(), Instant::now());
    race.urls.replace(replicas.each_ref().map(|replica| Some(replica.url.clone())));
    race.unfinished.set(CLIENTS + 1);

    let killer = async {
        let mut rng = Rng::with_seed(SEED);
        for kill in 1..=KILLS {
            let due = race.history.borrow().len() + rng.usize(5..40);
            wait::until("more grants", async || (race.history.borrow().len() >= due).then_some(())).await;
            let victims = if kill % 4 == 0 { vec![0, 1] } else { vec![rng.usize(..2)] };
            for &victim in &victims {
                race.urls.borrow_mut()[victim] = None;
                replicas[victim].kill();
            }
            for victim in victims {
                replicas[victim] = start(&database).await;
                race.urls.borrow_mut()[victim] = Some(replicas[victim].url.clone());
            }
        }
        race.unfinished.update(|count| count - 1);
    };
    tokio::join!(killer, join_all((0..CLIENTS).map(|number| race.client(&project, number))));

    let history = race.history.take();
    assert_eq!(check(&history), Ok(()));
    let mut fences: Vec<_> = history.iter().map(|tenure| tenure.fence).collect();
    fences.sort_unstable();
    assert!(fences.into_iter().eq(1..=history.len() as u64), "each grant reached exactly one call");
    assert_eq!(project.through(&replicas[0]).state().await, Reservations::default());
    let together =
        |one: &Tenure| history.iter().filter(|other| (other.began..other.ended).contains(&one.began)).count();
    let most_at_once = history.iter().map(together).max().unwrap();
    assert!(most_at_once > 1 && race.broken_calls.get() > 0, "it was a race, and the kills hit it");
    println!(
        "{} grants in {:.1?}, up to {most_at_once} at once; {KILLS} kills broke {} calls; the longest wait was {:.1?}",
        history.len(),
        began.elapsed(),
        race.broken_calls.get(),
        race.longest_wait.get()
    );
}

impl Race {
    async fn client(&self, project: &Project, number: u64) {
        let (mut rng, mut routing) =
            (Rng::with_seed(SEED << 16 | number), Rng::with_seed(SEED << 32 | number));
        let person = project.person(&format!("Client {number}"), Role::Member);
        let mut round = 0;
        while self.unfinished.get() > 0 {
            let path = |rng: &mut Rng| match rng.u8(..10) {
                0 => format!("src/d{}/", rng.u8(..4)),
                _ => format!("src/d{}/f{}", rng.u8(..4), rng.u8(..5)),
            };
            let paths: Vec<_> = match number {
                0 => vec!["src/".to_owned()],
                _ => (0..rng.u8(1..=3)).map(|_| path(&mut rng)).collect(),
            };
            let paths: Vec<_> = paths.iter().map(String::as_str).collect();

            let (asked, since) = (self.moment(), Instant::now());
            let reserve = |person: &Person| person.keyed(&round.to_string(), &paths);
            let (status, body) = self.insist(&person, &mut routing, reserve).await;
            assert_eq!(status, 201, "client {number} was not served: {body}");
            let held: Reservation = serde_json::from_str(&body).unwrap();
            let began = self.moment();
            self.longest_wait.update(|longest| longest.max(since.elapsed()));
            // The work that it does with the files.
            sleep(Duration::from_millis(rng.u64(..30))).await;
            let tenure = Tenure { paths: held.paths, fence: held.fence, asked, began, ended: self.moment() };
            self.history.borrow_mut().push(tenure);

            let tries = Cell::new(0);
            let release = |person: &Person| {
                tries.update(|count| count + 1);
                person.call(Method::DELETE, &format!("/{}", held.id))
            };
            let (status, body) = self.insist(&person, &mut routing, release).await;
            assert!(
                status == 204 || (status == 404 && tries.get() > 1),
                "client {number} lost its hold: {body}"
            );
            round += 1;
            self.unfinished.update(|count| count - u64::from(round == ROUNDS));
        }
    }

    /// Calls one replica or the other until a whole answer comes.
    async fn insist(
        &self,
        person: &Person,
        rng: &mut Rng,
        call: impl Fn(&Person) -> RequestBuilder,
    ) -> (u16, String) {
        wait::until("a replica to answer", async || {
            let url = rng.choice(self.urls.borrow().iter().flatten().cloned().collect::<Vec<_>>())?;
            let request =
                call(&Person { project: Project { url, ..person.project.clone() }, ..person.clone() });
            let answer = async {
                let response = request.send().await?;
                reqwest::Result::Ok((response.status().as_u16(), response.text().await?))
            };
            answer.await.inspect_err(|_| self.broken_calls.update(|count| count + 1)).ok()
        })
        .await
    }

    fn moment(&self) -> u64 {
        self.moments.replace(self.moments.get() + 1)
    }
}

fn check(history: &[Tenure]) -> Result<(), String> {
    for one in history {
        for later in history.iter().filter(|other| other.began > one.began) {
            let share = one.paths.iter().any(|path| later.paths.iter().any(|other| overlap(path, other)));
            if share && later.began < one.ended {
                return Err(format!("two holders: {one:?} and {later:?}"));
            }
            if (share || later.asked > one.began) && later.fence <= one.fence {
                return Err(format!("the fence did not grow: {one:?} and {later:?}"));
            }
        }
    }
    Ok(())
}

#[test]
fn the_check_finds_two_holders_and_a_fence_that_does_not_grow() {
    let first = Tenure { paths: vec!["src/".into()], fence: 5, asked: 0, began: 10, ended: 20 };
    let after = |path: &str, fence, asked, began| {
        check(&[Tenure { paths: vec![path.into()], fence, asked, began, ended: 99 }, first.clone()])
    };
    assert_eq!(after("src/a", 6, 1, 21), Ok(()));
    assert_eq!(after("src2/a", 4, 1, 15), Ok(()));
    assert!(after("src/a", 6, 1, 19).unwrap_err().starts_with("two holders"));
    assert!(after("src/a", 5, 1, 21).unwrap_err().starts_with("the fence"));
    assert!(after("src2/a", 4, 11, 15).unwrap_err().starts_with("the fence"));
}

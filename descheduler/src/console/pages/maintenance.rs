//! The plan that empties a host, and the button that sets it going.

use askama::Template;
use descheduler_core::planner::{Order, plan_evacuation};
use descheduler_core::preview::HostEntry;

use super::Shown;
use crate::console::actions::{Action, plan_name};
use crate::console::frame::Screen;
use crate::console::questions::{Answer, Kind};
use crate::console::scene::Scene;
use crate::console::url;
use crate::console::visit::Visit;
use crate::console::widgets::{Answered, Button};
use crate::report;

#[derive(Template)]
#[template(path = "console/maintenance.html")]
struct Maintenance {
    url: String,
    order: Order,
    start: Button,
    answer: Answered,
}

pub async fn show(visit: &Visit, host: &HostEntry) -> Shown {
    let order = visit.order(host);
    let asked = order.clone();
    let reply =
        visit.ask(Kind::Planning, plan_name(&order), move |scene, _| Ok(work_out(scene, asked))).await;
    let by_plan = match reply.answer() {
        None => Some("The plan is not ready yet.".to_owned()),
        Some(answer) => (!answer.is_yes).then(|| "The plan does not empty the host.".to_owned()),
    };
    let off = visit.off(Action::StartMaintenance(host)).await.or(by_plan);
    let url = url::host(&host.name);
    let mut start = Button::post(visit, "Cordon and empty", &visit.path, off).primary().with("back", &url);
    for option in ["partial", "override", "delete-emptydir-data"] {
        start = start.with(option, visit.fields.get(option));
    }
    let page = Maintenance { url, order, start, answer: Answered::new(visit, &reply)? };
    Screen::new(format_args!("Maintenance of {}", host.name), &page)
}

fn work_out(scene: &Scene, order: Order) -> Answer {
    let (situation, orders) = (&scene.situation, [order]);
    let evacuation = plan_evacuation(&situation.input(), &orders);

    let page = report::evacuation_plan(&situation.origin, &situation.cluster, &orders, &evacuation);
    Answer { page, is_yes: evacuation.is_possible(orders[0].is_partial) }
}

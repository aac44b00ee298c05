//! The placement rules on VMs.

use descheduler_core::{
    model::Key,
    preview::{Remedy, RuleBook, RuleReport, Violation},
};

use super::{
    Situation, figure, listed, new_page, number,
    page::{Block, Cell, Group, Page, Span, Table, Tone},
    plain,
    text::{count, to_target},
    toned,
    workloads::sentence,
};

const MOST_NAMED: usize = 4;

pub fn rules(situation: &Situation, book: &RuleBook) -> Page {
    let broken = |is_required| {
        book.rules.iter().filter(move |it| it.is_required == is_required && !it.broken.is_empty())
    };
    let (required, preferred) = (broken(true).count(), broken(false).count());
    let mut page = new_page("Rules on VMs", verdict(book, preferred), situation);
    for resource in &book.unseen {
        page.notices.push(Span::new(
            Tone::Warn,
            format_args!("Not all {resource} could be read, so rules may be missing"),
        ));
    }
    page.notices.extend(book.rules.iter().flat_map(warnings));
    page.figures = vec![
        figure("Rules", number(book.rules.len()), "required and preferred"),
        figure(
            "Required, broken",
            Span::new(if required > 0 { Tone::Bad } else { Tone::Plain }, number(required)),
            "",
        ),
        figure("Preferred, not met", number(preferred), ""),
    ];
    page.section("Required rules that are broken", broken(true).map(group));
    page.section("Preferred rules that are not met", broken(false).map(group));
    let table = Table::new(&["Holds", "VMs", "Rule"], book.rules.iter().map(row));
    page.table("All rules", table.at_a_glance(50));
    page
}

fn verdict(book: &RuleBook, unmet: usize) -> Span {
    let mut broken = book.broken_required();
    if let Some((rule, first)) = broken.next().and_then(|rule| Some((rule, rule.broken.first()?))) {
        let all = match broken.count() {
            0 => "A required rule is broken".to_owned(),
            more => format!("{} required rules are broken, such as this", more + 1),
        };
        return Span::new(
            Tone::Bad,
            format_args!("{all}: vm/{} {}, but {}.", first.vm, rule.words, first.why),
        );
    }
    match unmet {
        _ if !book.unseen.is_empty() => {
            Span::new(Tone::Warn, "No required rule is seen to be broken, but not all could be read.")
        }
        _ if !book.unchecked().is_empty() => Span::new(
            Tone::Warn,
            format_args!("A required rule cannot be checked for {}.", count(book.unchecked().len(), "VM")),
        ),
        _ if book.rules.is_empty() => Span::new(Tone::Strong, "No running VM has a placement rule."),
        0 if book.rules.iter().any(|rule| !rule.unchecked.is_empty()) => {
            Span::new(Tone::Warn, "Every required rule holds, but a preferred one cannot be checked.")
        }
        0 if book.rules.iter().any(|rule| !warnings(rule).is_empty()) => {
            Span::new(Tone::Warn, "Every rule in force holds, but see the warnings.")
        }
        0 => Span::new(Tone::Good, "Every rule holds."),
        _ => Span::new(
            Tone::Strong,
            format_args!("Every required rule holds; not met: {}.", count(unmet, "preferred rule")),
        ),
    }
}

fn warnings(rule: &RuleReport) -> Vec<Span> {
    let mut warnings = Vec::new();
    if let Some(why) = &rule.matches_nothing {
        let vms = names(if rule.vms.is_empty() { &rule.only_in_template } else { &rule.vms });
        warnings.push(format!("{vms} {}, but {why}", rule.words));
    } else if !rule.unchecked.is_empty() {
        let vms = names(&rule.unchecked);
        warnings.push(format!("{vms} {}, but the host lacks the label that this goes by", rule.words));
    }
    if !rule.only_in_template.is_empty() {
        warnings.push(format!(
            "{} {} by the template, but the running VM does not have that rule yet; a restart applies it",
            names(&rule.only_in_template),
            rule.words
        ));
    }
    warnings.into_iter().map(|warning| Span::new(Tone::Warn, warning)).collect()
}

fn names(vms: &[Key]) -> String {
    let more = vms.len().saturating_sub(MOST_NAMED);
    let named = vms.iter().take(MOST_NAMED).map(|vm| format!("vm/{vm}"));
    listed(named.chain((more > 0).then(|| format!("{} more", number(more)))))
}

fn row(rule: &RuleReport) -> Vec<Cell> {
    let holds = match rule.broken.len() {
        _ if rule.vms.is_empty() => toned(Tone::Warn, "not in force"),
        0 if !rule.unchecked.is_empty() => {
            toned(Tone::Warn, format_args!("unknown for {}", number(rule.unchecked.len())))
        }
        0 => toned(Tone::Good, "yes"),
        broken => toned(
            if rule.is_required { Tone::Bad } else { Tone::Warn },
            format_args!("not for {}", number(broken)),
        ),
    };
    vec![
        holds,
        plain(names(if rule.vms.is_empty() { &rule.only_in_template } else { &rule.vms })),
        plain(&rule.words),
    ]
}

fn group(rule: &RuleReport) -> Block {
    let row = |it: &Violation| {
        vec![toned(Tone::Strong, format_args!("vm/{}", it.vm)), plain(&it.why), remedy(&it.remedy)]
    };
    let advice = rule.broken.iter().find_map(|it| match &it.remedy {
        Remedy::Kept { reason } => Some(reason.cause.remedy()),
        Remedy::NoStrategy => {
            Some("Use the profile KubeVirtRelieveAndMigrate, or the strategy MendVirtualMachineRules.")
        }
        _ => None,
    });
    Block::Group(Group {
        title: sentence(&rule.words).into(),
        advice: advice.map(Span::from),
        table: Table::new(&["VM", "But", "What will be done"], rule.broken.iter().map(row)).at_a_glance(10),
    })
}

fn remedy(remedy: &Remedy) -> Cell {
    match remedy {
        Remedy::Moves { target } => toned(
            Tone::Good,
            format_args!("In Automatic mode the next cycle migrates it{}.", to_target(target.as_deref())),
        ),
        Remedy::UnderWay => toned(Tone::Good, "It is migrating now."),
        Remedy::OtherMoves { vm } => plain(format_args!("It stays, as vm/{vm} is to move first.")),
        Remedy::Waits { target, why } => {
            toned(Tone::Warn, format_args!("It should migrate{}, but {why}.", to_target(target.as_deref())))
        }
        Remedy::Kept { reason } => toned(Tone::Warn, format_args!("It stays: {reason}.")),
        Remedy::Paused { why } => {
            toned(Tone::Bad, format_args!("It stays, as the descheduler is paused: {why}."))
        }
        Remedy::NoStrategy => toned(Tone::Warn, "It stays: no strategy of the policy mends VMs' rules."),
        Remedy::NotChosen => plain("It stays: no strategy picks it in this cycle."),
    }
}

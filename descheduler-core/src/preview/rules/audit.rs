//! Goes through the running VMs, and checks each of their rules where they are.

use foldhash::HashMap;

use super::{
    Remedy, RuleReport, Violation,
    rule::{Rule, domain},
};
use crate::{
    layout::{Layout, NodeId, PodId},
    model::{Key, Name, PodTerm, Spread, Vm},
    placement::{Breach, Constraints, Skew, breaches},
};

pub(super) struct Audit<'l, 'a> {
    layout: &'l Layout<'a>,
    constraints: Constraints<'a>,
    /// A spread counts within its holder's namespace, so it is another rule in each.
    reports: HashMap<(Rule<'a>, Option<&'a Name>), RuleReport>,
    selected: HashMap<&'a PodTerm, Vec<(PodId, NodeId)>>,
    skews: HashMap<(&'a Name, &'a Spread), Vec<Skew<'a>>>,
}

impl<'l, 'a> Audit<'l, 'a> {
    pub fn of(layout: &'l Layout<'a>, is_wanted: fn(Rule<'_>) -> bool) -> Self {
        let open = layout.nodes().filter(|node| layout.node(*node).ready);
        let mut audit = Self {
            layout,
            constraints: Constraints::over(open),
            reports: HashMap::default(),
            selected: HashMap::default(),
            skews: HashMap::default(),
        };
        for id in layout.pods() {
            let pod = layout.pod(id);
            let vm = pod.vm().filter(|_| pod.runs_vm()).and_then(|key| layout.cluster().vm(&key));
            if let Some(vm) = vm.filter(|vm| vm.node == pod.node && !pod.terminating) {
                audit.check(id, vm, is_wanted);
            }
        }
        audit
    }

    pub fn reports(self) -> Vec<RuleReport> {
        self.reports.into_values().collect()
    }

    fn check(&mut self, id: PodId, vm: &'a Vm, is_wanted: fn(Rule<'_>) -> bool) {
        let layout = self.layout;
        let breaches = breaches(layout, id);
        let mut rules = Rule::all_of(layout.rules(id));
        let template = layout.cluster().machines.get(&vm.key).map(|machine| Rule::all_of(&machine.rules));
        for rule in template.into_iter().flatten().filter(|rule| is_wanted(*rule) && !rules.contains(rule)) {
            self.report(rule, id).only_in_template.push(vm.key.clone());
        }
        for breach in &breaches {
            rules.extend(match *breach {
                // The taints of a host that is being drained or is down are no rule that anyone wrote.
                Breach::Taint { taint, .. } if layout.state(layout.home(id)).is_open() => {
                    Some(Rule::Taint(taint))
                }
                Breach::AntiAffinity { term, is_own: false, .. } => Some(Rule::Apart(term, None)),
                _ => None,
            });
        }
        for rule in rules.into_iter().filter(|rule| is_wanted(*rule)) {
            let why = self.violation(rule, id, &breaches);
            let report = self.report(rule, id);
            if report.vms.last() == Some(&vm.key) {
                continue;
            }
            report.vms.push(vm.key.clone());
            let labels = &layout.node(layout.home(id)).labels;
            if why.is_none() && rule.topology_key().is_some_and(|key| labels.get(key).is_none()) {
                report.unchecked.push(vm.key.clone());
            }
            report.broken.extend(why.map(|why| Violation {
                vm: vm.key.clone(),
                pod: layout.pod(id).key.clone(),
                node: layout.node(layout.home(id)).name.clone(),
                why,
                remedy: Remedy::NotChosen,
            }));
        }
    }

    fn report(&mut self, rule: Rule<'a>, id: PodId) -> &mut RuleReport {
        let layout = self.layout;
        let namespace = &layout.pod(id).key.namespace;
        let scope = matches!(rule, Rule::Spread(_)).then_some(namespace);
        self.reports.entry((rule, scope)).or_insert_with(|| {
            let selects_nothing = match rule {
                Rule::Together(term, _) | Rule::Apart(term, _) => layout.selected_by(term).is_empty(),
                Rule::Spread(spread) => {
                    spread.selector.iter().all(|it| layout.matching(namespace, it).is_empty())
                }
                _ => false,
            };
            let no_workload = selects_nothing.then(|| "it matches no running workload".to_owned());
            RuleReport {
                kind: rule.kind(),
                is_required: rule.is_required(),
                words: rule.to_string(),
                vms: Vec::new(),
                broken: Vec::new(),
                unchecked: Vec::new(),
                matches_nothing: rule.lacking_on_hosts(layout.cluster()).or(no_workload),
                only_in_template: Vec::new(),
            }
        })
    }

    /// How the rule is broken, if it is.
    fn violation(&mut self, rule: Rule<'a>, id: PodId, breaches: &[Breach<'a>]) -> Option<String> {
        let layout = self.layout;
        let node = layout.node(layout.home(id));
        let is_met = match rule {
            Rule::Label(label) => label.matches(&node.labels),
            Rule::Hosts(terms) => terms.matches(node),
            Rule::PreferredHosts(wish) => wish.preference.matches(node),
            Rule::Taint(_) => false,
            Rule::Apart(term, None) => {
                return breaches.iter().find_map(|breach| match *breach {
                    Breach::AntiAffinity { term: broken, peer, .. } if broken == term => {
                        Some(self.sharing(term, peer))
                    }
                    _ => None,
                });
            }
            Rule::Apart(term, Some(_)) => {
                return self.near(term, id).map(|peer| self.sharing(term, &layout.pod(peer).key));
            }
            Rule::Together(term, _) => return self.loneliness(term, id),
            Rule::Spread(spread) => return self.crowding(spread, id),
        };
        (!is_met).then(|| format!("it runs on {}", node.name))
    }

    fn peers(&mut self, term: &'a PodTerm, id: PodId) -> impl Iterator<Item = (PodId, NodeId)> {
        let layout = self.layout;
        let selected = self.selected.entry(term).or_insert_with(|| layout.selected_by(term));
        selected.iter().copied().filter(move |(peer, _)| layout.is_peer(id, *peer))
    }

    /// A peer that the term selects in the VM's own domain.
    fn near(&mut self, term: &'a PodTerm, id: PodId) -> Option<PodId> {
        let layout = self.layout;
        let domain_of = |node| layout.node(node).labels.get(&term.topology_key);
        let own = domain_of(layout.home(id))?;
        self.peers(term, id).find(|(_, node)| domain_of(*node) == Some(own)).map(|(peer, _)| peer)
    }

    fn sharing(&self, term: &PodTerm, peer: &Key) -> String {
        format!("it shares its {} with {}", domain(&term.topology_key), self.name(peer))
    }

    fn loneliness(&mut self, term: &'a PodTerm, id: PodId) -> Option<String> {
        let layout = self.layout;
        if self.near(term, id).is_some() {
            return None;
        }
        let first = self.peers(term, id).next();
        match first {
            Some((peer, node)) => {
                let (own, theirs) = (&layout.node(layout.home(id)).name, &layout.node(node).name);
                Some(format!("it runs on {own}, and {} on {theirs}", self.name(&layout.pod(peer).key)))
            }
            // The first of a group has nobody to join.
            None if term.matches(layout.pod(id), layout.cluster()) => None,
            None => Some("no such workload runs".to_owned()),
        }
    }

    fn crowding(&mut self, spread: &'a Spread, id: PodId) -> Option<String> {
        let (layout, constraints) = (self.layout, &self.constraints);
        let (pod, home) = (layout.pod(id), layout.home(id));
        let skews = self.skews.entry((&pod.key.namespace, spread)).or_insert_with(|| {
            let constraints = constraints.within(layout, &pod.key.namespace);
            constraints.all.iter().filter(|it| it.spread == spread).map(|it| it.skew(layout)).collect()
        });
        let skew = skews.iter().find(|skew| skew.constraint.selects(pod) && skew.is_crowded(home))?;
        let own = skew.count(skew.domain_of(home)?);
        Some(format!("its {} has {own}, and another has {}", domain(&spread.topology_key), skew.least()))
    }

    /// A VM's own name, rather than its launcher's.
    fn name(&self, pod: &Key) -> Key {
        self.layout.cluster().pod(pod).and_then(|pod| pod.vm()).unwrap_or_else(|| pod.clone())
    }
}

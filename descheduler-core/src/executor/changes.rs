//! How one snapshot of a cluster differs from an earlier one.

use std::cmp::Ordering;

use crate::model::{Cluster, Row, Rows};

impl<R: Row> Rows<R> {
    /// Each object that differs, as it was and as it is. Snapshots share the others, which are not read.
    pub(super) fn changes_since<'t>(
        &'t self,
        old: &'t Self,
    ) -> impl Iterator<Item = (Option<&'t R::Object>, Option<&'t R::Object>)> {
        let limit = if self.is_same(old) { 0 } else { usize::MAX };
        let [mut old, mut new] = [old, self].map(|table| table.entries().take(limit).peekable());
        std::iter::from_fn(move || {
            loop {
                let order = match (old.peek(), new.peek()) {
                    (None, None) => return None,
                    (Some(old), Some(new)) if std::ptr::eq(old.1, new.1) => Ordering::Equal,
                    (Some(old), Some(new)) => old.0.cmp(new.0),
                    (Some(_), None) => Ordering::Less,
                    (None, Some(_)) => Ordering::Greater,
                };
                let was = old.next_if(|_| order.is_le()).map(|(_, object)| object);
                let is = new.next_if(|_| order.is_ge()).map(|(_, object)| object);
                if !was.zip(is).is_some_and(|(was, is)| std::ptr::eq(was, is) || was == is) {
                    return Some((was, is));
                }
            }
        })
    }

    pub(super) fn differs_from(&self, old: &Self) -> bool {
        self.changes_since(old).next().is_some()
    }
}

impl Cluster {
    /// Whether nothing has been written in between. Every field is named, so that a new one must be given
    /// a place here, and with that in `drift`.
    pub(super) fn is_same_snapshot(&self, old: &Self) -> bool {
        let Self {
            nodes,
            pods,
            namespaces,
            budgets,
            quotas,
            cluster_quotas,
            vms,
            machines,
            migrations,
            claims: _,
            volumes: _,
            csi_nodes: _,
            device_claims: _,
            priority_classes: _,
            kubevirts: _,
            migration_policies: _,
            schedulers: _,
            upgrades: _,
            switches: _,
            approvals: _,
            access: _,
            unreadable: _,
            target_pods: _,
        } = self;
        nodes.is_same(&old.nodes)
            && pods.is_same(&old.pods)
            && namespaces.is_same(&old.namespaces)
            && budgets.is_same(&old.budgets)
            && quotas.is_same(&old.quotas)
            && cluster_quotas.is_same(&old.cluster_quotas)
            && vms.is_same(&old.vms)
            && machines.is_same(&old.machines)
            && migrations.is_same(&old.migrations)
            && !self.storage_differs_from(old)
            && !self.settings_differ_from(old)
    }

    pub(super) fn storage_differs_from(&self, old: &Self) -> bool {
        self.claims.differs_from(&old.claims)
            || self.volumes.differs_from(&old.volumes)
            || self.csi_nodes.differs_from(&old.csi_nodes)
            || self.device_claims.differs_from(&old.device_claims)
    }

    /// What seldom changes, and may bear on any move.
    pub(super) fn settings_differ_from(&self, old: &Self) -> bool {
        self.priority_classes.differs_from(&old.priority_classes)
            || self.kubevirts.differs_from(&old.kubevirts)
            || self.migration_policies.differs_from(&old.migration_policies)
            || self.schedulers.differs_from(&old.schedulers)
            || self.upgrades.differs_from(&old.upgrades)
            || self.switches.differs_from(&old.switches)
            || self.approvals.differs_from(&old.approvals)
            || (&self.access, &self.unreadable) != (&old.access, &old.unreadable)
    }
}

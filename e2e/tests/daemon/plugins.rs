//! The example of a descheduler with plugins of its own.

use e2e::prelude::*;

use crate::{CLUSTER, Scene, names};

const POLICY: &str = include_str!("../../../examples/custom-plugin/policy.yaml");

#[test]
fn outside_plugins_choose_order_keep_and_evict() -> Result<()> {
    CLUSTER.run_beside(async |cluster| {
        let rules = json!([{"apiGroups": [""], "resources": ["pods"], "verbs": ["patch"]}]);
        let (shop, games) =
            (Scene::with_rights(cluster, "shop", rules).await?, Scene::new(cluster, "games").await?);
        let pod = |labels: Value, memory: &str| {
            let container =
                json!({"name": "app", "image": "app", "resources": {"requests": {"memory": memory}}});
            json!({"metadata": {"labels": labels}, "spec": {"containers": [container]}})
        };
        let old = || json!({"release": "v1"});
        shop.pod("a-current", pod(json!({"release": "v2"}), "1Mi")).await?;
        shop.pod("b-primary", pod(json!({"release": "v1", "role": "primary"}), "1Mi")).await?;
        shop.pod("c-large", pod(old(), "3Mi")).await?;
        shop.pod("d-small", pod(old(), "2Mi")).await?;
        shop.pod("e-unready", pod(old(), "4Mi")).await?;
        games.pod("asked", pod(old(), "1Mi")).await?;
        let unready = json!({"conditions": [{"type": "Ready", "status": "False"}]});
        cluster.patch_status("pods", "shop/e-unready", unready).await?;

        let process = shop.start_as(&shop.account, "custom-plugin", &serde_saphyr::from_str(POLICY)?, &[])?;
        assert!(process.exited().await?.success());
        assert_eq!(names(&shop.evicted(2).await?), ["e-unready", "d-small"]);
        let asked = cluster.get("pods", "games/asked").await?;
        assert_eq!(asked["metadata"]["annotations"]["example.com/please-leave"], "it runs release v1");
        assert!(games.evictions()?.is_empty());

        let misspelt = serde_saphyr::from_str(&POLICY.replace("namespaces:", "namespaecs:"))?;
        let process = shop.start_as(&shop.account, "custom-plugin", &misspelt, &[])?;
        assert_eq!(process.exited().await?.code(), Some(1));
        assert!(process.last_lines(1).contains("namespaces"), "{}", process.logs());
        Ok(())
    })
}

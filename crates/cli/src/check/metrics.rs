//! Finds requests for old versions of core kinds in the API server's metrics. The metrics name no client.

use super::kinds::{CORE_KINDS, Kind};

pub(super) struct Usage {
    pub kind: Kind,
    pub version: String,
    pub sort: Sort,
    pub count: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Sort {
    /// Watches that are open now. Cluster API's manager and kube-controller-manager watch only the newest version.
    Watches,
    /// Lists since the API server started. Requests for single objects are left out, because the garbage
    /// collector makes those in the version that an owner reference names.
    Lists,
}

/// Adds up the series of each kind and version that machinist does not serve.
pub(super) fn parse(text: &str) -> Vec<Usage> {
    let mut totals = Vec::<Usage>::new();
    for usage in text.lines().filter_map(parse_line) {
        let key = (usage.kind, &usage.version, usage.sort);
        match totals.iter_mut().find(|it| (it.kind, &it.version, it.sort) == key) {
            Some(total) => total.count += usage.count,
            None => totals.push(usage),
        }
    }
    totals
}

/// Earlier lists are not a finding. Before an upgrade, Cluster API, Kubernetes and this check made them too.
pub(super) fn note_on_lists(usage: &[Usage]) -> Option<String> {
    let lists = usage.iter().filter(|it| it.sort == Sort::Lists);
    let counts: Vec<_> =
        lists.map(|it| format!("{} in {}: {}", it.kind.plural, it.version, it.count)).collect();
    (!counts.is_empty()).then(|| {
        format!(
            "Old versions were listed since the API server started ({}). That may have been before an upgrade. \
             If a number still grows, find the program in the API server's audit log.",
            counts.join(", ")
        )
    })
}

fn parse_line(line: &str) -> Option<Usage> {
    let (name, rest) = line.split_once('{')?;
    let (labels, count) = rest.rsplit_once('}')?;
    let label = |key: &str| {
        labels.split(',').find_map(|pair| pair.strip_prefix(key)?.strip_prefix("=\"")?.strip_suffix('"'))
    };
    let sort = match name {
        "apiserver_longrunning_requests" if label("verb")? == "WATCH" => Sort::Watches,
        "apiserver_request_total" if label("verb")? == "LIST" => Sort::Lists,
        _ => return None,
    };
    let (names, version) = ((label("group")?, label("resource")?), label("version")?);
    let kind =
        CORE_KINDS.into_iter().find(|kind| (kind.group, kind.plural) == names && kind.drops(version))?;
    let count = count.trim().parse().ok().filter(|count| *count > 0.0)?;
    Some(Usage { kind, version: version.into(), sort, count })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_open_watches_and_lists_of_dropped_versions_count() {
        let (open, total) = ("apiserver_longrunning_requests", "apiserver_request_total");
        let series = [
            (open, "", "machines", "WATCH", "v1beta1", "2"),
            (open, "", "machines", "WATCH", "v1beta1", "1"),
            (total, "", "clusters", "LIST", "v1beta1", "1e+06"),
            (open, "", "clusters", "WATCH", "v1beta1", "0"),
            (open, "", "machines", "WATCH", "v1beta2", "9"),
            (open, "ipam.", "ipaddressclaims", "WATCH", "v1beta1", "1"),
            (open, "addons.", "helmchartproxies", "WATCH", "v1alpha1", "1"),
            (total, "", "machines", "GET", "v1beta1", "5"),
            (total, "", "machines", "WATCH", "v1beta1", "5"),
        ];
        let text = series.map(|(name, group, resource, verb, version, count)| {
            format!(
                "{name}{{group=\"{group}cluster.x-k8s.io\",resource=\"{resource}\",subresource=\"\",\
                 verb=\"{verb}\",version=\"{version}\"}} {count}\n"
            )
        });
        let found = parse(&text.concat());
        let found: Vec<_> =
            found.iter().map(|it| format!("{} {:?} {}", it.kind.name, it.sort, it.count)).collect();
        assert_eq!(found, ["Machine Watches 3", "Cluster Lists 1000000"]);
    }
}

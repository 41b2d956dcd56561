//! The table of a provider's machine flavors.

use console::Alignment::{Left, Right};
use itertools::Itertools;
use rke2w_core::cloud::{Description, Flavor, Id, MonthlyPrice};
use serde_json::{Value, json};

use super::page::{Body, Page, Section};

pub struct Listing {
    pub profile: Description,
    pub offline: bool,
    pub rows: Vec<Row>,
}

pub struct Row {
    pub flavor: Flavor,
    /// The flavor's ID, if the cloud project has the flavor.
    pub id: Option<Id>,
    pub price: Option<MonthlyPrice>,
    pub access: Access,
}

pub enum Access {
    Open,
    /// The flavor must be requested. The text says what to ask for, and whom.
    OnRequest(String),
    /// The provider knows the flavor, but the cloud project does not have it.
    Absent,
    /// Offline only: the provider can derive the size from the name, but does not list the flavor.
    Unlisted,
}

impl Access {
    fn word(&self) -> &'static str {
        match self {
            Self::Open => "open",
            Self::OnRequest(_) => "on-request",
            Self::Absent => "absent",
            Self::Unlisted => "unlisted",
        }
    }

    fn hint(&self) -> Option<&str> {
        if let Self::OnRequest(how) = self { Some(how) } else { None }
    }
}

impl Row {
    /// The monthly price, rounded to the cent.
    fn monthly(&self) -> Option<f64> {
        self.price.map(|MonthlyPrice(millionths)| (millionths as f64 / 1e4).round() / 100.0)
    }
}

pub fn text(Listing { profile, offline, rows }: &Listing) -> String {
    let price = profile.prices.as_ref().map_or("price".to_owned(), |prices| format!("{}/month", prices.currency));
    let headings = ["name", "vCPU", "RAM", "disk", "GPU", &price, "access"].map(str::to_owned);
    let cells = rows.iter().map(|row @ Row { flavor, .. }| {
        [
            flavor.name.clone(),
            flavor.cores.to_string(),
            (flavor.memory_mib as f64 / 1024.0).to_string(),
            flavor.disk_gib.to_string(),
            flavor.gpus.map_or("?".to_owned(), |gpus| gpus.to_string()),
            row.monthly().map_or("unknown".to_owned(), |monthly| format!("{monthly:.2}")),
            row.access.word().to_owned(),
        ]
    });
    let columns = [Left, Right, Right, Right, Right, Right, Left].map(|alignment| ("", alignment));
    let title = match &profile.prices {
        Some(prices) => format!("Flavors (sizes in GiB; list prices of {}, without tax)", prices.date),
        None => "Flavors (sizes in GiB; the provider has no prices)".to_owned(),
    };
    let requests = rows.iter().filter_map(|row| row.access.hint()).unique().map(str::to_owned).collect();
    let page = Page {
        title: profile.region.iter().fold(profile.title.clone(), |title, region| format!("{title}, region {region}")),
        lead: offline.then(|| "Offline: the provider's own table, not the project's".to_owned()).into_iter().collect(),
        sections: vec![
            Section::new(title, Body::table(columns, [headings].into_iter().chain(cells))),
            Section::new("On request", Body::Numbered(requests)),
        ],
        summary: None,
    };
    page.text()
}

pub fn json(Listing { profile, offline, rows }: &Listing) -> Value {
    let flavor = |row: &Row| {
        json!({
            "name": row.flavor.name,
            "id": row.id,
            "cores": row.flavor.cores,
            "memory_mib": row.flavor.memory_mib,
            "disk_gib": row.flavor.disk_gib,
            "gpus": row.flavor.gpus,
            "monthly": row.monthly(),
            "access": row.access.word(),
            "hint": row.access.hint(),
        })
    };
    json!({
        "region": profile.region,
        "offline": offline,
        "currency": profile.prices.as_ref().map(|prices| &prices.currency),
        "prices_date": profile.prices.as_ref().map(|prices| &prices.date),
        "flavors": rows.iter().map(flavor).collect::<Value>(),
    })
}

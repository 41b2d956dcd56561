//! The types of `wit/profile.wit`.

use std::time::Duration;

use super::{Lift, Lower, Malformed, cloud, text, wit};

convert! { lift:
    Capabilities = Capabilities {
        networks, routers, firewalls, floating_addresses, interfaces, volumes, zonal_volumes, placement_groups,
        load_balancers, buckets, public_machines, shared_addresses, affinity, fixed_disks, credentials, key_pairs,
    }
    S3Service = S3Service { endpoint, region }
    Defaults = Defaults {
        endpoint, image, external_network, public_network, api_load_balancer, s3, volume_type, dns_servers, mtu,
        private_device,
    }
    Limits = Limits { user_data_bytes, interfaces_per_network, interfaces_per_router, rules_per_firewall }
    OptionType = OptionType [Flag, Number, Text, Texts]
    OptionDeclaration = OptionDeclaration { name, value_type, help, replaces }
    Description = Description {
        title, region, zones, capabilities, defaults, limits, rate_limits, prices, flavors, options,
    }
    FlavorAccess = FlavorAccess [Open, OnRequest(how)]
    Offer = Offer { flavor, access, price }
    Subject = Subject [
        Cluster, Region, Subnet, Flavor(pool), Zones(pool), BootVolume(pool), Rke2Volume(pool), DataVolumes(pool),
        Tags(pool), ProviderOption(key),
    ]
    Severity = Severity [Error, Warning, Unconfirmed]
    Finding = Finding { severity, subject, message, hint }
}

convert! { lower:
    VolumeRequest = Disk { size_gib, volume_type }
    PoolRequest = PoolRequest {
        name, role, count, flavor, zones, boot_volume, rke2_volume, data_volumes, options, tags,
    }
    Request = CheckRequest { region, subnet, firewalls, pools }
}

impl Lift<wit::RateLimit> for cloud::RateLimit {
    fn lift(wit::RateLimit { service, requests, period_seconds }: wit::RateLimit) -> Result<Self, Malformed> {
        if requests == 0 {
            return Err(Malformed(format!("a rate limit that allows no request to {service:?}")));
        }
        Ok(Self { service: text::line(service), requests, period: Duration::from_secs(period_seconds.into()) })
    }
}

impl Lift<wit::Prices> for cloud::Prices {
    fn lift(prices: wit::Prices) -> Result<Self, Malformed> {
        let wit::Prices { currency, date, address, public_interface, router, load_balancer, volumes } = prices;
        Ok(Self {
            currency: text::line(currency),
            date: text::line(date),
            address: Lift::lift(address)?,
            public_interface: Lift::lift(public_interface)?,
            router: Lift::lift(router)?,
            load_balancer: Lift::lift(load_balancer)?,
            volumes: volumes
                .into_iter()
                .map(|price| (text::line(price.volume_type), cloud::MonthlyPrice(price.per_gib)))
                .collect(),
        })
    }
}

//! The page that stands in for an app which cannot be served.

pub const STYLE_ROUTE: &str = "/assets/notice.css";
pub const STYLE: &str = "\
:root { color-scheme: light dark; font: 16px/1.5 system-ui, sans-serif }
main { max-width: 38rem; margin: 15vh auto; padding: 0 1.25rem }
h1 { font-size: 1.25rem }
code { padding: 0.1em 0.3em; border-radius: 4px; background: #8883; font-size: 0.875em; overflow-wrap: anywhere }
";

pub enum Notice {
    /// With the build's reason.
    NotBuilt(&'static str),
    NoAddresses,
}

impl Notice {
    pub fn page(&self, app: &str) -> String {
        let (heading, text) = match self {
            Self::NotBuilt(why) => (
                format!("This build of Berth has no {app}"),
                format!(
                    "<p>It was left out because {}. The API and the command line work without it.</p>\
                     <p>To get it, use a release's binaries or images. Or install Node.js 22.12 or later \
                     (20.19 will do) and npm, and build again with <code>BERTH_BUILD_WEB=true</code>.</p>",
                    why.replace('&', "&amp;").replace('<', "&lt;")
                ),
            ),
            Self::NoAddresses => (
                format!("The {app} does not know where Berth is"),
                "<p>Start <code>berth-arbiter</code> with both of these, as browsers reach them:</p><ul>\
                 <li><code>BERTH_PUBLIC_URL</code>, the API, such as <code>http://127.0.0.1:7420</code></li>\
                 <li><code>BERTH_PREVIEW_URL</code>, the previews, such as <code>http://*.localhost:7420</code></li>\
                 </ul><p>Reservations work without them.</p>"
                    .to_owned(),
            ),
        };
        format!(
            "<!doctype html>\n<html lang=\"en\"><head><meta charset=\"utf-8\">\
             <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\
             <title>{heading}</title><link rel=\"stylesheet\" href=\".{STYLE_ROUTE}\"></head>\
             <body><main><h1>{heading}</h1>{text}</main></body></html>\n"
        )
    }
}

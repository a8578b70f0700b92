//! Apache Tomcat, serving the files in a site's `tomcat/webapps/ROOT` with its default settings.

use std::process::Command;

use super::{Client, Process, ROOT, Site, eventually, free_port, run};

const WEB_XML: &str = "<web-app>
  <servlet>
    <servlet-name>files</servlet-name>
    <servlet-class>org.apache.catalina.servlets.DefaultServlet</servlet-class>
  </servlet>
  <servlet-mapping><servlet-name>files</servlet-name><url-pattern>/</url-pattern></servlet-mapping>
</web-app>";

pub struct Tomcat {
    pub port: u16,
    _process: Process,
}

impl Tomcat {
    pub fn start(site: &Site) -> Self {
        let jars = run(
            Command::new(format!("{ROOT}/scripts/fetch-jars")).arg("tomcat"),
            b"",
        )
        .ok();
        let port = free_port();
        site.write("tomcat/conf/web.xml", WEB_XML);
        site.write(
            "tomcat/conf/server.xml",
            format!(
                "<Server port='-1'><Service name='Catalina'>
               <Connector address='127.0.0.1' port='{port}'/>
               <Engine name='Catalina' defaultHost='localhost'><Host name='localhost'/></Engine>
             </Service></Server>"
            ),
        );
        let mut java = Command::new("java");
        java.args([
            "-XX:+UseSerialGC",
            "-XX:TieredStopAtLevel=1",
            "-cp",
            &format!("{}/*", jars.trim()),
        ]);
        java.arg(format!("-Dcatalina.home={}", site.path("tomcat").display()));
        java.args(["org.apache.catalina.startup.Bootstrap", "start"]);
        let mut process = Process::spawn(&mut java, &site.path("tomcat.log"));
        eventually("Tomcat answers", || {
            assert!(!process.has_ended(), "{}", site.read("tomcat.log"));
            Client::try_connect(port)
                .is_ok_and(|mut client| client.exchange(b"GET / HTTP/1.0\r\n\r\n").is_ok())
        });
        Self {
            port,
            _process: process,
        }
    }
}

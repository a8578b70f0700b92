//! A small file of each format and shape that is read with no setting.

/// A file, and its entries in order with spaces between.
pub const FORMATS: &[(&str, &str)] = &[
    (
        "# a\n; b\n! c\n// d\n203.0.113.7\n203.0.113.8 # why\n203.0.113.9;SBL1\n198.51.100.0/24 ; SBL2\n192.0.2.1\t10\n",
        "192.0.2.1 198.51.100.0/24 203.0.113.7 203.0.113.8 203.0.113.9",
    ),
    (
        "203.0.113.7 # see, other.example\n203.0.113.8 # also, more.example\n",
        "203.0.113.7 203.0.113.8",
    ),
    (
        "203.0.113.7#4#2#Malicious Host#US\n203.0.113.8#4#2#Scanning Host#DE\n",
        "203.0.113.7 203.0.113.8",
    ),
    (
        "203.0.113.7 scanner.example\n203.0.113.8 other.example\n127.0.0.1 3\n",
        "127.0.0.1 203.0.113.7 203.0.113.8",
    ),
    (
        "[2001:db8::1]:443\n2001:db8:1::/48\n",
        "2001:db8:1::/48 2001:db8::1",
    ),
    (
        "203.0.113.0 - 203.0.113.3\n198.51.100.0 255.255.255.0\n192.0.2.0 192.0.2.255\n",
        "192.0.2.0/24 198.51.100.0/24 203.0.113.0/30",
    ),
    (
        "#\n# Start\tEnd\nStart\tEnd\tNetmask\tAttacks\tName\tCountry\temail\n203.000.113.000\t203.000.113.255\t24\t9\tX\tUS\tabuse@isp.example\n",
        "203.0.113.0/24",
    ),
    (
        "203.0.113.0\t203.0.113.255\t24\t9\tisp.example\n192.0.2.0\t192.0.2.255\t24\t9\tother.example\n",
        "192.0.2.0/24 203.0.113.0/24",
    ),
    (
        "a: b #4; c:203.0.113.0-203.0.113.3\nhost.example:192.0.2.1-192.0.2.1\n10.1.1.1 lab:192.0.2.4-192.0.2.5\n# off:192.0.2.8-192.0.2.9\n",
        "192.0.2.1 192.0.2.4/31 203.0.113.0/30",
    ),
    (
        "203.000.113.000 - 203.000.113.003 , 000 , bad\n192.000.002.000 - 192.000.002.255 , 200 , good\n",
        "203.0.113.0/30",
    ),
    (
        "127.0.0.1 localhost\n::1 ip6-localhost\nfe80::1%lo0 localhost\n255.255.255.255 broadcasthost\n0.0.0.0 0.0.0.0\n0.0.0.0 a.example b.example # c.example\n127.0.0.1\td.example\n192.168.1.5 nas.example\n",
        "a.example b.example d.example",
    ),
    ("*.a.example\n.b.example\n", "*.a.example .b.example"),
    (
        "[Adblock Plus 2.0]\n! Title: x\n||a.example^\n||203.0.113.7^\n@@||b.example^\n||b.example^\n||c.example^$third-party\n||d.example/ads\ne.example##.ad\n/banner/\nf.example\n",
        ".a.example http://203.0.113.7/",
    ),
    (
        "a.example\nb.example\nc.example\nd.example\ne.example\nf.example\ng.example##.ad\n@@||h.example^\n",
        "a.example b.example c.example d.example e.example f.example",
    ),
    (
        "id,url,link,reporter\n1,\"http://a.example/x,y\",https://pub.example/1/,who\n",
        "a.example/x%2Cy",
    ),
    (
        "# id,dateadded,url,tags,urlhaus_link\n\"1\",\"2027-01-01\",\"http://a.example/i\",\"x.exe\",\"https://pub.example/1/\"\n# END\n",
        "a.example/i",
    ),
    (
        "1,http://a.example/i,https://pub.example/1/\n2,http://b.example/j,https://pub.example/2/\n",
        "a.example/i b.example/j",
    ),
    (
        "\"seen\",\"dst_ip\",\"dst_port\",\"malware\"\n\"2027-01-01 10:00:00\",\"203.0.113.7\",\"443\",\"win.bot\"\n",
        "203.0.113.7",
    ),
    (
        "note;ip\nfirst;203.0.113.7\n;203.0.113.8\n;\n",
        "203.0.113.7 203.0.113.8",
    ),
    (
        "start_ip,end_ip,country\n198.51.0.1,198.51.0.2,XX\n",
        "198.51.0.1 198.51.0.2",
    ),
    (
        "ip,action\n203.0.113.7,block\n203.0.113.8,allow\n",
        "203.0.113.7",
    ),
    (
        "note,ip\n\"two\nlines, 192.0.2.9,\nor three\",203.0.113.7\n\"unclosed,192.0.2.1\nfine,203.0.113.8\n",
        "203.0.113.7 203.0.113.8",
    ),
    (
        "http://a.example/x,y\nhttp://b.example/z\nhttp://c.example/p;q\n",
        "a.example/x%2Cy b.example/z c.example/p%3Bq",
    ),
    (
        "{\"cidr\":\"203.0.113.0/24\",\"sblid\":\"SBL1\"}\n{\"cidr\":\"2001:db8::/32\"}\n{broken\n{\"type\":\"metadata\",\"terms\":\"https://pub.example/\"}\n",
        "2001:db8::/32 203.0.113.0/24",
    ),
    (
        "{\"syncToken\":\"1\",\"version\":\"1.2.3.4\",\"prefixes\":[\n{\"ip_prefix\":\"203.0.113.0/24\",\"network_border_group\":\"eu-1\"}\n],\"ipv6_prefixes\":[{\"ipv6Prefix\":\"2001:db8::/32\"}]}",
        "2001:db8::/32 203.0.113.0/24",
    ),
    (
        "{\"success\":true,\"errors\":[],\"values\":[{\"properties\":{\"addressPrefixes\":[\"203.0.113.0/24\"],\"networkFeatures\":[\"API\"]}}],\"hooks\":[\"192.0.2.1\"],\"domains\":[\"pub.example\"]}",
        "192.0.2.1 203.0.113.0/24",
    ),
    (
        "{\"deny\":[\"203.0.113.7\"],\"allow\":[\"192.0.2.1\"],\"rules\":[{\"ips\":[\"192.0.2.2\"],\"action\":\"allow\"},{\"ip\":\"192.0.2.3\",\"whitelisted\":true}]}",
        "203.0.113.7",
    ),
    (
        "[\"203.0.113.7\", \"a.example/x\"]",
        "203.0.113.7 a.example/x",
    ),
    (
        "ExitNode FE39\nPublished 2027-01-01 13:07:19\nLastStatus 2027-01-01 08:00:00\nExitAddress 203.0.113.7 2027-01-01 08:10:51\n",
        "203.0.113.7",
    ),
    (
        "create bad hash:net family inet\nadd bad 203.0.113.0/30 timeout 60\nadd bad 203.0.113.1 nomatch\nadd bad 192.0.2.1,tcp:80\nadd whitelist 192.0.2.2\n",
        "192.0.2.1 203.0.113.0 203.0.113.2/31",
    ),
    (
        "allow 203.0.113.1;\ndeny 203.0.113.0/30; # why\ndeny 192.0.2.1; deny 192.0.2.2;\nallow 192.0.2.1;\ndeny all;\n",
        "192.0.2.1 192.0.2.2 203.0.113.0 203.0.113.2/31",
    ),
    (
        "map $remote_addr $m {\n 192.0.2.1 1;\n \"~a{2};#\" 1;\n}\ngeo $bad\n{\n default 0;\n proxy 192.0.2.2;\n 203.0.113.0/30 1;\n 203.0.113.1 0;\n 192.0.2.3 \"\";\n 198.51.100.1 0;\n 198.51.100.1 yes;\n}\ngeo $limited { default 1; }\n",
        "198.51.100.1 203.0.113.0 203.0.113.2/31",
    ),
    (
        "203.0.113.7 1;\n203.0.113.8 0;\n192.0.2.0-192.0.2.3 1;\n",
        "192.0.2.0/30 203.0.113.7",
    ),
    (
        "203.0.113.7\n203.0.113.8 allow\nallow 203.0.113.9\n203.0.113.10\n203.0.113.11 0;\n",
        "203.0.113.10 203.0.113.7",
    ),
    (
        "hxxps://evil[.]example/kit\n203[.]0[.]113[.]7\nhxxp[://]b(.)example\n",
        "203.0.113.7 b.example evil.example/kit",
    ),
    (
        "203.0.113.1,office,allow\n203.0.113.2,scanner,block\n203.0.113.3 ; do not allow\n",
        "203.0.113.2 203.0.113.3",
    ),
    (
        "ip,allowed\n203.0.113.1,true\n203.0.113.2,false\n",
        "203.0.113.2",
    ),
    (
        "{\"203.0.113.1\":{\"action\":\"allow\"},\"203.0.113.2\":false,\"203.0.113.3\":{\"hits\":9}}",
        "203.0.113.3",
    ),
    ("network,prefix\n203.0.113.0,24\n", "203.0.113.0/24"),
    (
        "[{\"ip\":\"203.0.113.0\",\"prefix\":24},{\"ip\":\"192.0.2.0\",\"netmask\":\"255.255.255.0\"}]",
        "192.0.2.0/24 203.0.113.0/24",
    ),
    (
        "198.51.100.0 /25\n203.0.113.40 - 50\n192.0.2.1 - spam\na.example,b.example\n192.0.2.2\n192.0.2.3\n",
        "192.0.2.1 192.0.2.2 192.0.2.3 198.51.100.0/25",
    ),
    (
        "! Title: x\n/banner/ads\na.example/ads/*\n||b.example^\n",
        ".b.example",
    ),
    (
        "add a 203.0.113.0/24\nadd b 203.0.113.0/25 nomatch\n",
        "203.0.113.0/24",
    ),
    (
        "deny 192.0.2.1;\nallow all;\ndeny 192.0.2.2;\n",
        "192.0.2.1",
    ),
    (
        "# \"seen\",\"id\",\"ioc_value\",\"malware\"\n\"2027\", \"1\", \"http://a.example/a,b\", \"win.bot\"\n",
        "a.example/a%2Cb",
    ),
    (
        "203.0.113.7/32 198.51.100.0/24 2001:db8::/64\n",
        "198.51.100.0/24 2001:db8::/64 203.0.113.7",
    ),
    (
        "203.0.113.7/32,198.51.100.0/24, 2001:db8::/64\n192.0.2.1,192.0.2.9\n",
        "192.0.2.1 192.0.2.9 198.51.100.0/24 2001:db8::/64 203.0.113.7",
    ),
    (
        "2001:db8::,2001:db8:0:ffff:ffff:ffff:ffff:ffff,JP\n2001:db8:1::,2001:db8:3:ffff:ffff:ffff:ffff:ffff,US\n",
        "2001:db8:1::/48 2001:db8:2::/47 2001:db8::/48",
    ),
    (
        "a.example\nexample.com##.banner\nb.example\nexample.org#@#.ad\n",
        "a.example b.example",
    ),
    (
        "0.0.0.0 203.0.113.7\n0.0.0.0 www\n0.0.0.1 a.example\n192.0.2.5 b.example\n0.0.0.0 c.example\n0.0.0.0 d.example\n0.0.0.0 e.example\n",
        "a.example c.example d.example e.example",
    ),
    (
        "ip,status,expires\n192.0.2.1,active,2999-01-01\n192.0.2.2,expired,\n192.0.2.3,active,2020-01-01 10:00:00\n192.0.2.4,captcha,\n192.0.2.5,offline,0\n",
        "192.0.2.1 192.0.2.5",
    ),
    (
        r#"{"new":[{"type":"captcha","value":"192.0.2.102"},{"type":"ban","value":"192.0.2.1","duration":"3h"},{"type":"ban","value":"192.0.2.2","duration":"-2m1s"}],"deleted":[{"type":"ban","value":"192.0.2.103"}]}"#,
        "192.0.2.1",
    ),
    (
        r#"[{"ip":"192.0.2.1","revoked":false,"cert_expires":"2020-01-01"},{"ip":"192.0.2.2","active":false},{"ip":"192.0.2.3","expires_at":1600000000},{"ip":"192.0.2.4","deleted_at":"2020-01-01T00:00:00Z"}]"#,
        "192.0.2.1",
    ),
    (
        "<Files *>\norder deny,allow\ndeny from 203.0.113.0/30 198.51. \\\n 192.0.2.9\nDeny from crawler.example\nallow from 203.0.113.1 192.0.2.0/24\n</Files>\n<Files .htaccess>\ndeny from all\n</Files>\n",
        "198.51.0.0/16 203.0.113.0 203.0.113.2/31",
    ),
    (
        "Order Allow,Deny\nAllow from all\nAllow from 192.0.2.1\nDeny from 192.0.2.0/24\n",
        "192.0.2.0/24",
    ),
    (
        "RewriteEngine on\n<RequireAll>\nRequire all granted\nRequire not ip 192.0.2.1 2001:db8::/32\n<RequireNone>\nRequire ip 192.0.2.2\n</RequireNone>\n</RequireAll>\nRequire ip 198.51.100.1\n",
        "192.0.2.1 192.0.2.2 2001:db8::/32",
    ),
    (
        r#"{"response":[{"Event":{"threat_level_id":"1","Tag":[{"value":"192.0.2.9"}],"Attribute":[
{"type":"ip-dst","value":"192.0.2.1","to_ids":true,"ShadowAttribute":[{"type":"ip-dst","value":"192.0.2.8","to_ids":true}]},
{"type":"ip-src|port","value":"192.0.2.2|443","to_ids":"1"},
{"type":"domain|ip","value":"a.example|192.0.2.3","to_ids":true},
{"type":"url","value":"192.0.2.4","to_ids":true},
{"type":"filename","value":"setup.exe","to_ids":true},
{"type":"ip-dst","value":"192.0.2.5","to_ids":false},
{"type":"domain","value":"b.example","to_ids":true,"deleted":true}],
"Object":[{"Attribute":[{"type":"hostname","value":"c.example","to_ids":true}],"deleted":true},
{"Attribute":[{"type":"url","value":"https://d.example/a|b","to_ids":true}]}]}}]}"#,
        "192.0.2.1 192.0.2.2 192.0.2.3 a.example d.example/a|b http://192.0.2.4/",
    ),
    (
        r#"{"type":"bundle","id":"bundle--1","objects":[
{"type":"indicator","id":"indicator--1","pattern":"[ipv4-addr:value='192.0.2.1' OR domain-name:value = 'a.example'] OR [url:value = 'http://b.example/it\\'s']"},
{"type":"indicator","id":"indicator--2","pattern":"[network-traffic:dst_ref.type = 'ipv4-addr' AND network-traffic:dst_ref.value = '192.0.2.2']","valid_until":"2999-01-01T00:00:00Z"},
{"type":"indicator","id":"indicator--3","pattern":"[network-traffic:dst_ref.value = '192.0.2.3' AND network-traffic:dst_port = 22]"},
{"type":"indicator","id":"indicator--4","pattern":"[ipv4-addr:value != '192.0.2.4']"},
{"type":"indicator","id":"indicator--5","pattern":"[ipv4-addr:value = '192.0.2.5']","modified":"2026-01-01T00:00:00Z"},
{"type":"indicator","id":"indicator--5","pattern":"[ipv4-addr:value = '192.0.2.5']","modified":"2026-02-01T00:00:00Z","revoked":true},
{"type":"indicator","id":"indicator--6","pattern":"[ipv4-addr:value = '192.0.2.6']","valid_until":"2020-01-01T00:00:00Z"},
{"type":"indicator","id":"indicator--7","pattern":"[ipv4-addr:value = '192.0.2.7']","indicator_types":["benign"]},
{"type":"indicator","id":"indicator--8","pattern":"[ipv4-addr:value = '192.0.2.8'] FOLLOWEDBY [domain-name:value = 'c.example']"},
{"type":"ipv4-addr","id":"ipv4-addr--9","value":"192.0.2.9"}]}"#,
        "192.0.2.1 192.0.2.2 a.example b.example/it's",
    ),
    (
        r#"{"added":5,"removed":1,"rows":[{"ip":"192.0.2.1","method":"DELETE"},{"ips":["192.0.2.2"],"deleted":1}]}"#,
        "192.0.2.1",
    ),
];

//! The parts of `.h` that turn tables and strings into CSV, XML, HTML, URLs and the text of HTTP responses.

use super::Keyword;

pub(super) const MEDIA_TYPES: [(&str, &str); 8] = [
    ("htm", "text/html"),
    ("html", "text/html"),
    ("csv", "text/comma-separated-values"),
    ("txt", "text/plain"),
    ("xml", "text/plain"),
    ("xls", "application/msexcel"),
    ("gif", "image/gif"),
    ("json", "application/json"),
];

pub(super) const KEYWORDS: &[Keyword] = &[
    Keyword::q(
        ".h.cd",
        1,
        r#"{flat:{$[0h=type x;{$[10h=type x;x;.h.d sv string x,()]}each x;x]};
            csv 0:$[.Q.qt x;flip flat each flip 0!x;flat each x]}"#,
    ),
    Keyword::q(".h.td", 1, r#"{"\t"0:x}"#),
    Keyword::q(
        ".h.xd",
        1,
        r#"{cell:{.h.htc[x].h.xs$[10h=type y;y;0>type y;string y;" "sv string y]};
            (enlist"<R>"),({[cell;row].h.htc[`r]raze cell'[key row;value row]}[cell]each 0!x),enlist"</R>"}"#,
    ),
    Keyword::q(".h.xs", 1, r#"{ssr/[x;("&";"<");("&amp;";"&lt;")]}"#),
    Keyword::q(".h.hc", 1, r#"{ssr[x;"<";"&lt;"]}"#),
    Keyword::q(".h.hug", 1, r#"{c!{$[y in x;enlist y;"%",string"x"$y]}[x]each c:"c"$til 256}"#),
    Keyword::q(".h.hu", 1, r#"{"",raze .h.hug[.h.sc]x}"#),
    Keyword::q(".h.uh", 1, r#"{ssr[x;"%??";{"c"$"X"$1_x}]}"#),
    Keyword::q(".h.hta", 2, r#"{"<",string[x],(raze{" ",string[x],"=\"",y,"\""}'[key y;value y]),">"}"#),
    Keyword::q(".h.htac", 3, r#"{.h.hta[x;y],z,"</",string[x],">"}"#),
    Keyword::q(".h.htc", 2, r#"{"<",string[x],">",y,"</",string[x],">"}"#),
    Keyword::q(".h.ha", 2, r#"{"<a href=",$[-11h=type x;string x;"\"",x,"\""],">",y,"</a>"}"#),
    Keyword::q(".h.hb", 2, r#"{"<a target=v",2_.h.ha[x;y]}"#),
    Keyword::q(".h.http", 1, r#"{" "sv{$[x like"http://*";.h.ha[x;x];x]}each" "vs x}"#),
    Keyword::q(".h.code", 1, r#"{" "sv@[parts;where(til count parts:"\t"vs x)mod 2;{.h.htc[`code].h.nbr x}]}"#),
    Keyword::q(".h.nbr", 1, "{.h.htc[`nobr]x}"),
    Keyword::q(".h.pre", 1, "{.h.htc[`pre]` sv x}"),
    Keyword::q(".h.xmp", 1, "{.h.htc[`xmp]` sv x}"),
    Keyword::q(".h.text", 1, "{` sv .h.htc[`p]each x}"),
    Keyword::q(".h.hr", 1, r#"{count[x]#"-"}"#),
    Keyword::q(".h.html", 1, "{.h.htc[`html].h.htc[`head;.h.htc[`style].h.sa,.h.sb],.h.htc[`body]x}"),
    Keyword::q(
        ".h.hn",
        3,
        r#"{"\r\n"sv("HTTP/1.1 ",x;
            "Content-Type: ",$[y in key .h.ty;.h.ty y;"application/octet-stream"];
            "Connection: close";"Content-Length: ",string count z;"";"c"$z)}"#,
    ),
    Keyword::q(".h.hy", 2, r#"{.h.hn["200 OK";x;y]}"#),
    Keyword::q(".h.he", 1, r#"{.h.hn["400 Bad Request";`txt]"'",.h.hc x}"#),
    Keyword::q(".h.hp", 1, "{.h.hy[`html].h.html .h.pre x}"),
    Keyword::q(".h.xt", 2, "{$[x~`json;.j.k each y;'`nyi]}"),
    Keyword::q(".h.iso8601", 1, r#"{@[string"p"$x;4 7 10;:;"--T"]}"#),
];

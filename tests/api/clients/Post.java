import java.io.ByteArrayInputStream;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpRequest.BodyPublishers;
import java.net.http.HttpResponse.BodyHandlers;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.UUID;

/** Arguments: URL KEY FILE. Posts the file in four ways with the default client, which offers h2c. Prints each status. */
public class Post {
    public static void main(String[] arguments) throws Exception {
        var client = HttpClient.newHttpClient();
        var body = Files.readAllBytes(Path.of(arguments[2]));
        var chunked = BodyPublishers.ofInputStream(() -> new ByteArrayInputStream(body));
        for (var publisher : new HttpRequest.BodyPublisher[] {BodyPublishers.ofByteArray(body), chunked}) {
            for (var expectContinue : new boolean[] {false, true}) {
                var request = HttpRequest.newBuilder(URI.create(arguments[0]))
                    .header("Authorization", "Bearer " + arguments[1])
                    .header("Idempotency-Key", UUID.randomUUID().toString())
                    .expectContinue(expectContinue)
                    .POST(publisher);
                System.out.println(client.send(request.build(), BodyHandlers.discarding()).statusCode());
            }
        }
    }
}
